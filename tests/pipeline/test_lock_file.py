"""`lock` and `run --locked`."""

import json
import shutil

import huggingface_hub
import pytest

import shardwright
from shardwright import steps
from shardwright.errors import ConfigError
from shardwright.pipeline.lock_file import file as lock_file
from shardwright.sources import hub as hub_sources
from shardwright.sources.files import InputFile, current_stamp
from tests.cli.commands import call
from tests.project import TOKENIZER, Heard, Project, contents, documents, encoded, texts

CUSTOM = """
import os, runpy
from shardwright.steps import RowStep

class Tag(RowStep):
    def process(self, row):
        ending = runpy.run_path(os.path.dirname(__file__) + "/ending.py")["ENDING"]
        row["text"] += "a" + ending + os.environ.get("UNRECORDED", "")
        return row
"""


def lock(project):
    return shardwright.Pipeline.load(project.file).lock()


def clone(project, place):
    """What version control would hold."""
    shutil.copytree(project.root, place, ignore=shutil.ignore_patterns("build", "__pycache__"))
    return Project(place)


def edit(path, old, new):
    data = path.read_bytes()
    assert old in data
    path.write_bytes(data.replace(old, new, 1))


def said(result):
    return " ".join(result.stderr.split())


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("locked"))
    for number in range(3):
        project.write(f"data/{number}.jsonl", texts(8, number))
    project.write("scores.csv", "id,score\ndata/0.jsonl:1,5\n")
    project.write("old.bin", bytes(3 << 20))  # a view's fingerprint does not cover its middle
    project.write("tags.py", CUSTOM)
    project.write("ending.py", "ENDING = 'x'")
    later = [
        {"type": "validate"},
        {"type": "annotate", "name": "scored", "path": "scores.csv", "attributes": ["score"], "missing": "keep"},
        {"type": "read-dataset", "name": "mix", "sequence_length": 16},
        {"type": "open", "path": "old.bin", "dtype": "uint16", "vocab_size": 300},
        {"type": "resegment", "name": "cut", "max_tokens": 500_000},
    ]
    project.pipeline(between=[{"type": "tags:Tag"}], then=later, documents_per_shard=10).run(workers=1)
    assert "pipeline.lock" in call("lock", project.file).stdout
    return project


@pytest.fixture
def small(project):
    project.write("data/a.jsonl", texts(5))
    project.write("data/b.jsonl", texts(5, 1))
    return project.pipeline()


def test_a_clone_with_other_workers_passes_and_writes_the_same_lock(locked, tmp_path):
    other = clone(locked, tmp_path / "elsewhere")
    assert "lock" not in said(call("run", other.file, "--locked", "--workers", 3)).replace(str(tmp_path), "")
    assert documents(other.corpus) == documents(locked.corpus)
    (other.root / "pipeline.lock").unlink()
    text = lock(other).read_text()
    assert text == (locked.root / "pipeline.lock").read_text()
    described = json.loads(text)
    assert json.dumps(described) == json.dumps(described, sort_keys=True) and '"/' not in text
    assert {name: step["fingerprint"] for name, step in described["steps"].items()} == {
        name: other.manifest(name)["fingerprint"] for name in ("corpus", "scored", "mix", "cut")
    }


@pytest.mark.parametrize(
    ("name", "old", "new", "reason"),
    [
        ("data/1.jsonl", b"1.3 ", b"1.4 ", "corpus: the source (data/0.jsonl and 2 more) changed in the content"),
        ("data/1.jsonl", b"1.3 ", b"1.3", " bytes"),
        ("scores.csv", b",5", b",6", "(scores.csv) changed in its content"),
        ("old.bin", bytes(3 << 19), bytes((3 << 19) - 1) + b"\1", "cut: the opened corpus changed"),
        ("tokenizer/tokenizer.json", b'"add_prefix_space":false', b'"add_prefix_space":true', "tokenizer changed"),
        ("tokenizer/tokenizer.json", b"{", b"{ ", "corpus: the tokenizer's file changed"),
        ("tags.py", b'"a"', b'"b"', "corpus: the code of Tag changed"),
        ("ending.py", b"x", b"y", "corpus: ending.py, which a custom step loads, changed"),
        ("pipeline.yaml", b"length: 16", b"length: 17", "mix: mix.sequence_length changed from 16 to 17"),
        ("pipeline.yaml", b"name: cut", b"name: cot", "cot: the step was added cut: the step was removed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_change_fails_before_anything_is_touched(locked, tmp_path, monkeypatch, name, old, new, reason):
    monkeypatch.setattr(lock_file, "_QUICK_BYTES", 0)  # as for inputs of a real size
    other = clone(locked, tmp_path / "elsewhere")
    edit(other.root / name, old, new)
    assert reason in said(call("run", other.file, "--locked", status=2))
    assert not other.build.exists()


def test_a_result_that_differs_fails_afterwards(locked, tmp_path, monkeypatch):
    other = clone(locked, tmp_path / "elsewhere")
    monkeypatch.setenv("UNRECORDED", "z")
    message = said(call("run", other.file, "--locked", "--until", "scored", status=1))
    assert "corpus: 24 documents" in message and "scored: 24 documents" in message and "cut:" not in message


def test_without_the_flag_a_departure_is_a_warning(small):
    small.run()
    lock(small)
    assert small.warnings() == small.warnings("plan") == []
    before = contents(small.build)
    edit(small.root / "data/b.jsonl", b"1.3 ", b"1.4 ")
    with pytest.raises(ConfigError, match=r"corpus: data/b\.jsonl changed"):
        small.run(locked=True)
    with pytest.raises(ConfigError, match=r"corpus must be built: data/b\.jsonl changed"):
        lock(small)
    assert contents(small.build) == before
    departs = "This departs from pipeline.lock. corpus: data/b.jsonl changed."
    assert small.warnings("plan") == [departs]
    first, second = small.warnings()
    assert first == departs and "These results are not those of pipeline.lock: corpus." in second
    lock(small)
    assert small.warnings(locked=True) == []


def test_files_after_a_limit_do_not_count(small, tmp_path):
    small.pipeline({"limit": 3}).run()
    lock(small)
    other = clone(small, tmp_path / "elsewhere")
    other.write("data/b.jsonl", ["never read"])
    assert other.warnings(locked=True) == []
    other.write("data/0.jsonl", ["read first"])
    with pytest.raises(ConfigError, match=r"data/0\.jsonl was added"):
        other.run(locked=True)


def test_more_files_make_it_no_longer(small):
    small.run()
    before = len(lock(small).read_bytes())
    for number in range(40):
        small.write(f"data/{number}.jsonl", [str(number)])
    small.run()
    assert len(lock(small).read_bytes()) < before + 10


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        (b'"steps": {', b'"steps": ', "damaged: it is not JSON"),
        (b'  "steps"', b'<<<<<<< HEAD\n"steps"', "damaged: it holds a merge conflict"),
        (b'"fingerprint"', b'"print"', r"damaged: steps\.corpus\.fingerprint: Field required"),
        (b'"steps"', b'"hub": {"tokenizer a@main": "main"}, "steps"', "damaged: hub"),
        (b'"format_version": 1', b'"format_version": 2', "a newer shardwright"),
    ],
)
def test_a_damaged_lock_is_an_error(locked, tmp_path, old, new, complaint):
    other = clone(locked, tmp_path / "elsewhere")
    edit(other.root / "pipeline.lock", old, new)
    with pytest.raises(ConfigError, match=complaint):
        other.run()


def test_no_lock_or_another_programs(small):
    assert "pipeline.lock does not exist" in said(call("run", small.file, "--locked", status=2))
    assert "it was never built" in said(call("lock", small.file, status=2))
    assert not small.build.exists()
    foreign = small.write("pipeline.lock", "4711")
    assert "has no effect" in small.warnings()[0]
    for command in ["lock"], ["run", "--locked"]:
        assert "is not a lock file" in said(call(*command, small.file, status=2))
    assert foreign.read_text() == "4711"


def test_steps_in_python_name_their_lock_file(small, monkeypatch):
    monkeypatch.chdir(small.root)

    def pipeline(eos=True, **options):
        given = [steps.Source(path="data"), steps.Tokenize(tokenizer="tokenizer", eos=eos), steps.WriteShard()]
        return shardwright.Pipeline(steps=given, **options)

    with pytest.raises(ConfigError, match="lock_file="):
        pipeline().run(locked=True)
    pipeline().run()
    assert pipeline(lock_file="a.lock").lock() == small.root / "a.lock"
    assert pipeline(lock_file="a.lock", output="again").run(locked=True)[0].status == "built"
    with pytest.raises(ConfigError, match=r"tokenize\.eos changed"):
        pipeline(False, lock_file="a.lock").run(locked=True)


def test_the_locked_commits_are_used_after_the_hub_has_moved_on(project, tmp_path, monkeypatch):
    old, new = "a" * 40, "b" * 40
    branches = {None: old, "main": old}
    data = {commit: project.write(f"hub/{commit}.jsonl", texts(4, seed)) for seed, commit in enumerate([old, new])}

    def download(name, file, revision, cache_dir):
        folder = cache_dir / "models--acme--small/snapshots" / (commit := branches.get(revision, revision))
        shutil.copytree(TOKENIZER, folder, dirs_exist_ok=True)
        if commit == new:
            edit(folder / "tokenizer.json", b'"add_prefix_space":false', b'"add_prefix_space":true')
        if not (folder / file).exists():
            (folder / file).write_text("{}")
        return folder / file

    def listed(dataset, config, split, revision, warn):
        return [f"hf://datasets/acme/set@{branches.get(revision, revision)}/a.jsonl"]

    def found(urls):
        path = data[urls[0].split("@")[1][:40]]
        return [InputFile("acme/set/a.jsonl", str(path), path.stat().st_size, current_stamp(str(path)))]

    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(hub_sources, "_data_files", listed)
    monkeypatch.setattr(hub_sources, "_hub_files", found)
    project.pipeline({"path": None, "dataset": "acme/set"}, {"tokenizer": "acme/small"}).run()
    assert json.loads(lock(project).read_text())["hub"] == {
        "dataset acme/set@main": old,
        "tokenizer acme/small@main": old,
    }
    branches.update(dict.fromkeys(branches, new))
    assert project.plan()[0].status == "up-to-date"
    project.run(tmp_path / "again", locked=True, reporter=(heard := Heard()))
    assert documents(tmp_path / "again/corpus") == encoded(texts(4)) and not heard.warnings
    assert new not in lock(project).read_text()
    project.pipeline({"path": None, "dataset": "acme/set"}, {"tokenizer": "acme/small", "revision": new})
    assert "the tokenizer changed" in project.warnings("plan")[0]
    (project.root / "pipeline.lock").unlink()
    assert "acme/set/a.jsonl changed" in project.plan()[0].reason
