"""llm.c files, against the independent writer and reader."""

import json
import random
import shutil

import pytest

import shardwright
from shardwright.errors import ConfigError, DataError
from shardwright.formats.llm_c import LlmCFormat
from tests.cli.commands import as_json, call
from tests.independent import read_llm_c, write_fast_llm, write_llm_c, write_megatron, write_raw
from tests.project import Heard, contents, documents, encoded, ids, texts

MARKER = 50256
RANDOM = random.Random(0)
DOCUMENTS = [[MARKER, *RANDOM.choices(range(1, 50_000), k=9)] for _ in range(12)]
CUT = {"type": "resegment", "by": "token", "token": MARKER, "cut": "before"}


def flat(lists):
    return [token for each in lists for token in each]


@pytest.fixture
def fineweb(project):
    """As llm.c's script fills its files: the third begins inside a document."""
    for name, (start, stop) in {"val_000000": (0, 30), "train_000001": (30, 75), "train_000002": (75, 120)}.items():
        write_llm_c(project.root / f"in/fineweb_{name}.bin", flat(DOCUMENTS)[start:stop])
    return project


@pytest.mark.parametrize(("dtype", "magic"), [("uint16", None), ("uint32", None), ("uint32", 20240520)])
def test_the_header_gives_the_dtype_and_is_no_token(tmp_path, dtype, magic):
    tokens = [0, 65535, 7, *[200_000] * (dtype == "uint32")]
    file = write_llm_c(tmp_path / "any.name", tokens, dtype, magic)
    for given in None, "uint8":
        data = shardwright.open(file, dtype=given)
        assert (data.dtype.name, data[0].tolist(), data.document(0).tokens.tolist()) == (dtype, tokens, tokens)


def test_bare_tokens_that_begin_with_the_magic_stay_bare(tmp_path):
    tokens = [20240520 % 65536, 20240520 // 65536, *range(5, 900)]
    assert shardwright.open(write_raw(tmp_path / "a.bin", tokens), dtype="uint16")[0].tolist() == tokens


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda whole: whole[:-2], "is truncated: its header counts 10 uint16 tokens, but 18 bytes"),
        (lambda whole: whole[:500], "truncated after 500 bytes"),
        (lambda whole: whole + whole[-20:], "has trailing bytes"),  # the size of the fork's, but not its IDs
        (lambda whole: whole[:4] + b"\2" + whole[5:], "the version is 2"),
    ],
)
def test_damage_is_named(tmp_path, change, cause):
    file = write_llm_c(tmp_path / "a.bin", DOCUMENTS[0])
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(DataError, match=cause):
        shardwright.open(file, dtype="uint16")


def test_a_view_gives_its_documents_and_says_which_straddle(fineweb):
    mix = {"type": "read-dataset", "name": "mix", "sequence_length": 8}
    fineweb.steps({"type": "open", "path": "in"}, CUT, {"type": "validate"}, mix).run(reporter=(heard := Heard()))
    view = fineweb.build / "resegmented"
    assert documents(view, "validation") == DOCUMENTS[:3]
    assert documents(view, "train") == [*DOCUMENTS[3:7], DOCUMENTS[7][:5], DOCUMENTS[7][5:], *DOCUMENTS[8:]]
    assert any("begin inside a document: 1 of 3, such as fineweb_train_000002" in note for note in heard.notes)
    assert (view / "fineweb_val_000000.bin").resolve() == fineweb.root / "in/fineweb_val_000000.bin"
    assert fineweb.manifest("mix")["mixture"]["refusals"].keys() == {"RETURNN"}  # for want of a vocabulary
    wrong = fineweb.steps({"type": "open", "path": "in"}, CUT | {"cut": "after"}).warnings()
    assert any("set `cut: before`" in warning for warning in wrong)
    assert "cut" not in fineweb.manifest("resegmented")["settings"][-1]["settings"]


def test_the_commands_take_them(fineweb):
    folder = fineweb.root / "in"
    facts = as_json("inspect", folder, "--scan")
    assert (facts["format"], facts["tokens"], facts["errors"], facts["warnings"]) == ("llm.c", 120, [], [])
    assert facts["splits"]["validation"]["tokens"] == 30
    assert "outside the vocabulary" in call("validate", folder, "--vocab-size=50000", status=1).output
    assert str(DOCUMENTS[0][1]) in call("show", folder, "fineweb_val_000000/doc-0").output
    assert "fineweb_train_000002" in call("search", folder, "--tokens", " ".join(map(str, DOCUMENTS[9]))).output
    call("init", folder)
    shardwright.Pipeline.load(folder / "pipeline.yaml").run(workers=1)
    assert documents(folder / "build/resegmented", "validation") == DOCUMENTS[:3]


def test_what_was_built_with_the_header_as_tokens_is_stale(fineweb):
    """Its fingerprint had the dtype."""
    fineweb.steps({"type": "open", "path": "in", "dtype": "uint16"}, CUT)
    assert any("`dtype` has no effect" in warning for warning in fineweb.warnings())
    given = fineweb.manifest("resegmented")["inputs"]
    fineweb.steps({"type": "open", "path": "in"}, CUT).run()
    assert fineweb.manifest("resegmented")["inputs"] == given


def test_write_shard_writes_what_the_usual_globs_find(project):
    project.write("data/a.jsonl", rows := texts(40))
    settings = {"splits": {"validation": 0.2}, "documents_per_shard": 16}
    project.pipeline(format="llm.c", then=[{"type": "validate"}], **settings)
    assert [w for w in project.warnings() if "`eos: false`" not in w] == []
    project.write("data/b.jsonl", more := texts(3, 1))
    assert project.run()[0].rows_read == 3
    assert contents(project.build) == project.clean_build()
    for split, glob in ("train", "*_train_*.bin"), ("validation", "*_val_*.bin"):
        assert flat(map(read_llm_c, sorted(project.corpus.glob(glob)))) == flat(documents(project.corpus, split)) != []
    both = documents(project.corpus, "train") + documents(project.corpus, "validation")
    assert sorted(both) == sorted(encoded(rows + more))


@pytest.mark.parametrize(("largest", "dtype"), [(65535, "uint16"), (65536, "uint32")])
def test_convert_writes_the_narrowest_and_keeps_documents(project, largest, dtype):
    given = [{"sequences": [[1, 2], [largest]]}, [], [3]]
    write_megatron(project.root / "in/web", given, "int32")
    back = {"type": "convert", "name": "back", "format": "megatron", "dtype": "int32"}
    project.steps({"type": "open", "path": "in"}, {"type": "convert", "format": "llm.c"}, back).run()
    file = project.build / "converted/converted_train_00000.bin"
    assert (read_llm_c(file), shardwright.open(file).dtype.name) == ([1, 2, largest, 3], dtype)
    assert ids(project.build / "back") == ["web/doc-0", "web/doc-1", "web/doc-2"]
    for suffix in ".bin", ".idx":
        written = project.build / f"back/converted_train_00000{suffix}"
        assert written.read_bytes() == (project.root / f"in/web{suffix}").read_bytes()
    assert shardwright.open(shutil.copy(file, project.root))[0].tolist() == [1, 2, largest, 3]


def test_convert_keeps_weights_under_the_new_names(project):
    members = [{"type": "memmap", "path": write_fast_llm(project.root / f"in/{n}", [[1]]).name} for n in "ab"]
    project.write("in/fast_llm_config.yaml", json.dumps({"type": "blended", "datasets": members, "weights": [3, 1]}))
    project.steps({"type": "open", "path": "in"}, {"type": "convert", "format": "llm.c"}).run()
    blend = json.loads((project.build / "converted/trace/blends.json").read_text())["train"]
    assert (blend["datasets"], blend["weights"]) == (["converted_train_00000", "converted_train_00001"], [3, 1])


@pytest.mark.parametrize("step", ["write-shard", "convert"])
def test_what_it_cannot_hold_is_refused(project, monkeypatch, step):
    write_fast_llm(
        project.root / "in/a.fast_llm_dataset", [{"sequences": [[1, 2]], "loss_masking_spans": [(0, 1)]}] * 2
    )
    opening, writing = {"type": "open", "path": "in"}, {"type": step, "name": "out", "format": "llm.c"}
    with pytest.raises(ConfigError, match=r"llm\.c files can't hold.*drop_spans"):
        project.steps(opening, writing).run()
    project.steps(opening, writing | {"drop_spans": True})
    monkeypatch.setattr(LlmCFormat, "most_tokens", 3)
    with pytest.raises(DataError, match=r"llm\.c files hold at most 3.*documents_per_shard"):
        project.run(workers=1)
    monkeypatch.setattr(LlmCFormat, "most_tokens", 4)
    project.run(workers=1)
    assert read_llm_c(project.build / "out/out_train_00000.bin") == [1, 2, 1, 2]


def test_two_splits_cannot_share_their_files(project):
    project.write("data/a.jsonl", texts(40))
    with pytest.raises(ConfigError, match="'val' and 'validation'"):
        project.pipeline(format="llm.c", splits={"val": 0.2, "validation": 0.2}).run()
