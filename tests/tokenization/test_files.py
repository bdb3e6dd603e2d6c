"""Finding a tokenizer by path or hub name, against a mock of the hub's client."""

import json
from types import SimpleNamespace

import huggingface_hub
import pytest

from shardwright.core.step import Scope
from shardwright.core.traits import Traits
from shardwright.errors import SettingError
from shardwright.steps.tokenize import Tokenize
from tests.tokenization import builders as b
from tests.tokenization.helpers import make_stage
from tests.tokenization.maker_files import tekken_file

COMMIT = "c" * 40


@pytest.fixture
def hub(tmp_path, monkeypatch):
    files = {"tokenizer.json": b.byte_level(), "config.json": {"eos_token_id": 5}}
    hub = SimpleNamespace(files=files, asked=[], down=False)

    def download(name, file, revision, cache_dir):
        hub.asked.append((file, revision))
        if hub.down:
            raise OSError("no route")
        if file not in hub.files:
            cause = OSError("not found")
            cause.response = SimpleNamespace(status_code=404)
            raise FileNotFoundError from cause
        folder = cache_dir / "models--acme--small"
        for path, text in [(f"refs/{revision}", COMMIT), (f"snapshots/{COMMIT}/{file}", json.dumps(hub.files[file]))]:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        return folder / "snapshots" / COMMIT / file

    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda name, revision: list(hub.files))
    return hub


def test_the_hub_is_asked_once_even_for_files_that_it_lacks(hub):
    first = make_stage("acme/small", revision="v2")
    optional = ["tokenizer_config.json", "special_tokens_map.json", "config.json"]
    assert hub.asked == [("tokenizer.json", "v2"), *((file, COMMIT) for file in optional)]
    hub.down = True
    for revision in ("v2", COMMIT):
        assert make_stage("acme/small", revision=revision).traits == first.traits
    assert (first.traits.tokenizer.name, first.traits.tokenizer.eos) == ("acme/small", 5)


def test_a_file_that_cannot_be_fetched_is_not_taken_to_be_absent(hub):
    make_stage("acme/small", eos=b.END)
    hub.down = True
    with pytest.raises(SettingError, match=r"\.json of 'acme/small' .* \(no route\)"):
        make_stage("acme/small")


@pytest.mark.parametrize("sign", ["listing", ".gitattributes"])
def test_offline_a_file_is_absent_only_if_a_download_shows_it(hub, tmp_path, monkeypatch, sign):
    cache = tmp_path / "cache/models--acme--small"
    for name in hub.files:
        huggingface_hub.hf_hub_download("acme/small", name, "main", cache.parent)
    hub.down = True
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(SettingError, match=r"tokenizer_config\.json .* HF_HUB_OFFLINE"):
        make_stage("acme/small")
    (cache / "trees").mkdir()
    listing = cache / "trees" / f"{COMMIT}.json"
    (listing if sign == "listing" else cache / "snapshots" / COMMIT / sign).write_text(json.dumps({"files": hub.files}))
    assert make_stage("acme/small").traits.tokenizer.eos == 5
    listing.write_text(json.dumps({"files": hub.files | {"tokenizer_config.json": {}}}))
    with pytest.raises(SettingError, match=r"tokenizer_config\.json .* HF_HUB_OFFLINE"):
        make_stage("acme/small")


@pytest.mark.parametrize("file", ["tekken.json", "tokenizer.model", "tekken_v3.json"])
def test_a_repository_without_a_tokenizer_json(hub, file):
    hub.files = {file: json.loads(tekken_file()), "original/other.model": 0, "weights.model": 0}
    first = make_stage("acme/small")
    assert (("weights.model", "main") in hub.asked) == (file == "tekken_v3.json")
    hub.down = True
    assert make_stage("acme/small").traits == first.traits
    assert (first.traits.tokenizer.bos, first.traits.tokenizer.eos) == ([1], 2)


@pytest.mark.parametrize("is_mistrals", [False, True])
def test_the_hub_is_asked_for_a_tekken_json_only_beside_a_tokenizer_of_mistrals(hub, tmp_path, is_mistrals):
    hub.files["tokenizer.json"] = b.with_token(b.byte_level(), "[INST]" if is_mistrals else "<x>", special=True)
    hub.files["tekken.json"] = json.loads(tekken_file())
    warnings = []
    Tokenize(tokenizer="acme/small").make_stage(Scope(tmp_path, tmp_path, warnings.append), Traits(roles={"text"}))
    assert any("disagrees with the tekken.json" in warning for warning in warnings) == is_mistrals
    assert (("tekken.json", COMMIT) in hub.asked) == is_mistrals


def test_a_name_that_is_neither_a_path_nor_on_the_hub(hub, tmp_path):
    hub.files.clear()
    with pytest.raises(SettingError, match="acme/small does not exist, and the hub has no"):
        make_stage("acme/small", base=tmp_path)


@pytest.mark.parametrize("path", ["./missing", "missing.json", "a/b/c", "."])
def test_a_wrong_path_never_reaches_the_hub(hub, tmp_path, path):
    with pytest.raises(SettingError, match=r"does not exist|holds no tokenizer\.json"):
        make_stage(path, base=tmp_path)
    assert not hub.asked


def test_a_folder_wins_over_a_hub_name(hub, tmp_path):
    b.save(b.wordpiece(), tmp_path / "acme" / "small")
    assert make_stage("acme/small", base=tmp_path).traits.tokenizer.name == "small"
    assert not hub.asked
