"""A view never outlives its data in silence."""

import os
import shutil
from pathlib import Path

import pytest

import shardwright
from shardwright import steps
from shardwright.storage import checksums
from tests import independent
from tests.project import documents, encoded, texts

VIEWS = [{"type": "resegment", "name": "short", "max_tokens": 8}, {"type": "resegment", "by": "document"}]
ROWS = texts(7)
SWAPPED = [*ROWS[:2], ROWS[4], ROWS[3], ROWS[2], *ROWS[5:]]  # the same size and the same ends


@pytest.fixture(autouse=True)
def short_ends(monkeypatch):
    monkeypatch.setattr(checksums, "_SAMPLE", 4)


def build(project, rows, until=None):
    project.write("data/a.jsonl", rows)
    return project.pipeline(tokenize={"engine": "reference"}, then=VIEWS).run(workers=1, until=until)


def view_of(path, output):
    chain = [steps.Open(path=path), steps.Resegment(max_tokens=8)]
    [result] = shardwright.Pipeline(output=output, steps=chain).run(workers=1)
    return result.status


def require_refusal(view, words, name="corpus_00000"):
    data, index = view / f"{name}.bin", view / f"{name}.idx"
    for path in (view, view / name, data):
        with pytest.raises(shardwright.Error, match=words):
            shardwright.open(path)
    for file in (data, data.resolve()):
        with pytest.raises(shardwright.Error, match=words):
            len(shardwright.MegatronDataset(data_file=file, index_file=index, vocab_size=2**16))


def test_a_rebuild_takes_the_indexes_of_the_views_beside_it_until_the_next_run(project):
    build(project, ROWS)
    build(project, SWAPPED, until="corpus")
    for name in ("short", "resegmented"):
        assert not list((project.build / name).glob("*.idx"))
        require_refusal(project.build / name, "the data beneath it, in 'corpus', was rebuilt")
    assert [result.status for result in project.run()] == ["up-to-date", "built", "built"]
    assert documents(project.build / "resegmented") == encoded(SWAPPED)


def test_a_view_elsewhere_notices_a_rebuild_that_keeps_the_size_and_both_ends(project, tmp_path):
    build(project, ROWS, until="corpus")
    view_of(project.corpus, tmp_path / "other")
    ends = checksums.sample_digest(str(project.corpus / "corpus_00000.bin"))
    build(project, SWAPPED, until="corpus")
    assert checksums.sample_digest(str(project.corpus / "corpus_00000.bin")) == ends
    require_refusal(tmp_path / "other/resegmented", "corpus_00000.bin, which was rebuilt")
    assert view_of(project.corpus, tmp_path / "other") == "built"
    assert documents(tmp_path / "other/resegmented") == encoded(SWAPPED)


def test_a_view_elsewhere_notices_a_rebuild_that_stopped_halfway(project, tmp_path, monkeypatch):
    def stop_after_the_data(source, target, replace=os.replace):
        replace(source, target)
        if Path(target) == project.corpus / "corpus_00000.bin":
            raise KeyboardInterrupt

    build(project, ROWS, until="corpus")
    view_of(project.corpus, tmp_path / "other")
    monkeypatch.setattr(os, "replace", stop_after_the_data)
    with pytest.raises(KeyboardInterrupt):
        build(project, SWAPPED, until="corpus")
    require_refusal(tmp_path / "other/resegmented", "UNFINISHED")


def test_a_foreign_data_file_that_changes_or_goes(tmp_path):
    view = tmp_path / "out/resegmented"
    independent.write_megatron(tmp_path / "in/c", [[1, 2, 3]])
    assert [view_of(tmp_path / "in", view.parent) for _ in range(2)] == ["built", "up-to-date"]
    independent.write_megatron(tmp_path / "in/c", [[1, 2, 4]])
    require_refusal(view, "rebuilt or changed", "c")
    assert view_of(tmp_path / "in", view.parent) == "built"
    (tmp_path / "in").rename(tmp_path / "moved")
    require_refusal(view, "in/c.bin, which was moved or deleted", "c")
    assert view_of(tmp_path / "moved", view.parent) == "built"
    assert documents(view) == [[1, 2, 4]]


def test_an_output_moves_as_a_whole_and_a_view_outlives_the_one_between(project, tmp_path):
    build(project, ROWS)
    moved = project.build.rename(tmp_path / "moved")
    assert {result.status for result in project.run(output=moved)} == {"up-to-date"}
    shutil.rmtree(moved / "short")
    assert documents(moved / "resegmented") == encoded(ROWS)


def test_a_remembered_sample_is_forgotten_when_its_file_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "_SETTLED_NS", 0)
    (path := tmp_path / "x.bin").write_bytes(b"ab")
    before, stamp = checksums.sample_digest(str(path)), path.stat()
    while path.stat().st_ctime_ns == stamp.st_ctime_ns:
        path.write_bytes(b"ac")
        os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert checksums.sample_digest(str(path)) != before
