"""What a build does differently when it has many workers."""

import gzip
from types import SimpleNamespace

import pytest

from shardwright.core.journal import Journal
from shardwright.formats.appender import Mark
from shardwright.formats.megatron.format import MEGATRON
from shardwright.writers.shards import cutting
from shardwright.writers.shards.extents import PartExtent
from shardwright.writers.shards.joiner import Increment, Joiner
from shardwright.writers.shards.target import Target
from shardwright.writers.shards.writing import Append, Delete
from tests.project import contents, json_lines, texts


class Waited(Exception):
    pass


class Stalled:
    """Work whose tasks end only when the test says so."""

    def __init__(self, workers):
        self.workers, self.window, self.tasks = workers, 3 * workers + 1, []

    def submit(self, task, then=None):
        self.tasks.append(SimpleNamespace(task=task, then=then))

    def wait(self):
        raise Waited


def joiner_of(folder, work, documents_per_shard):
    target = Target(folder, "corpus", MEGATRON, "int32", documents_per_shard, False)
    return Joiner(target, work, Journal(folder / "journal"), [], {}, {})


def one_document(part):
    return Increment({"train": PartExtent(0, 1, part, part, "int32")}, None, [part])


@pytest.mark.parametrize(
    ("workers", "documents_per_shard", "parts", "shards"),
    [(2, 100, 8, 1), (32, 100, 777, 8), (32, 50, 400, 8), (32, 10, 98, 10), (32, 10**6, 777, 1)],
)
def test_parts_wait_for_several_shards_at_once_but_not_without_bound(
    tmp_path, workers, documents_per_shard, parts, shards
):
    joiner = joiner_of(tmp_path, work := Stalled(workers), documents_per_shard)
    for _ in range(parts - 1):
        joiner.add(0, one_document(tmp_path / "part"))
    with pytest.raises(Waited):
        joiner.add(0, one_document(tmp_path / "part"))
    assert len({each.task.name for each in work.tasks}) == shards


def test_a_worker_deletes_a_part_only_once_the_journal_has_it(tmp_path):
    joiner, parts = joiner_of(tmp_path, work := Stalled(32), 1), [tmp_path / "first", tmp_path / "second"]
    for part in parts:
        part.touch()
        joiner.add(0, one_document(part))
    first, second = work.tasks
    assert isinstance(second.task, Append)
    second.then([Mark(documents=1)])
    assert not any(isinstance(each.task, Delete) for each in work.tasks)
    first.then([Mark(documents=1)])
    assert len(Journal(tmp_path / "journal").read()) == 2
    assert all(part.exists() for part in parts)
    work.tasks[-1].task.run()
    assert not any(part.exists() for part in parts)


def test_the_bytes_are_those_of_two_workers(project):
    for seed in range(3):
        project.write(f"data/{seed}.jsonl", [{"text": text, "pad": "x" * 60_000} for text in texts(20, seed)])
    project.pipeline(documents_per_shard=7, splits={"validation": 0.2}, shuffle=True).run(workers=17)
    assert contents(project.build) == project.clean_build()


@pytest.mark.parametrize(
    ("suffix", "files", "workers", "warned"),
    [(".gz", 1, 9, True), (".gz", 1, 8, False), (".gz", 10, 12, True), (".gz", 10, 8, False), ("", 1, 12, False)],
)
def test_files_that_leave_workers_idle_get_one_warning(project, monkeypatch, suffix, files, workers, warned):
    monkeypatch.setattr(cutting, "_LONG_FILE_BYTES", 0)
    data = json_lines([{"text": "a", "pad": "x" * (300_000 if suffix else 1_100_000)}])
    for number in range(files):
        project.write(f"data/{number}.jsonl{suffix}", gzip.compress(data, 0) if suffix else data)
    warning = (
        f"data/0.jsonl.gz can only be read in order, by one core, so many of the {workers} workers will wait for it. "
        f"To use them all, divide the source into {16 * workers} or more files of similar size."
    )
    assert project.pipeline().warnings(workers=workers) == [warning] * warned
