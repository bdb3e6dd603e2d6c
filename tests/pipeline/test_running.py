import pytest

from shardwright.errors import ConfigError
from shardwright.tokenization import summary
from tests.project import contents, documents, reference, texts
from tests.tokenization.helpers import Log

pytestmark = pytest.mark.real_workers


def test_an_each_key_names_a_step_for_until_and_force(project):
    project.write("web.jsonl", texts(3))
    project.write("code.jsonl", texts(4, seed=1))
    source, tokenize = {"type": "source", "path": "${key}.jsonl"}, {"type": "tokenize", "tokenizer": "tokenizer"}
    project.steps({"each": {"web": {}, "code": {}}, "steps": [source, tokenize, {"type": "write-shard"}]})
    assert [result.name for result in project.run(until="web")] == ["web-corpus"]
    project.run()
    assert [result.status for result in project.run(force="code")] == ["up-to-date", "built"]
    with pytest.raises(ConfigError, match="Did you mean 'code'"):
        project.run(force="cod")


def test_every_step_that_cannot_work_is_reported_in_the_order_of_the_file(project):
    project.steps(
        {"type": "source", "path": "absent", "name": "first"},
        {"type": "source", "path": "missing", "name": "second"},
        {"type": "tokenize", "tokenizer": "tokenizer", "name": "b"},
        {"type": "tokenize", "tokenizer": "tokenizer", "name": "a", "input": "first"},
        {"type": "write-shard", "input": ["b", "a"]},
    )
    with pytest.raises(ConfigError, match=r"yaml:3: .*absent.*\n.*yaml:6: .*missing"):
        project.run()


def test_exclude_ids_that_match_nothing_give_a_warning(project):
    project.write("data/a.jsonl", [{"id": "x", "text": "the river"}, {"id": "y", "text": "the sea"}])
    project.write("ids.txt", "x\n")
    project.pipeline(source={"exclude_ids": "ids.txt"}).run(reporter=(log := Log()))
    [warning] = log.warnings
    assert "left out no row" in warning
    assert "{text: text, id: id}" in warning
    project.pipeline(source={"exclude_ids": "ids.txt", "columns": {"text": "text", "id": "id"}})
    project.run(reporter=(log := Log()))
    assert (log.warnings, project.manifest()["dropped"]) == ([], {"excluded_id": 1})


def test_progress_starts_from_nothing(project):
    size = project.write("data/a.jsonl", texts(5)).stat().st_size
    log, seen = Log(), []
    log.progress = lambda *report: seen.append(report)
    project.pipeline().run(reporter=log)
    assert seen[0] == ("tokenizing", 0, size, "bytes")
    assert ("tokenizing", size, size, "bytes") in seen


def test_a_rerun_does_not_load_the_tokenizer_to_plan(project, monkeypatch):
    project.write("data/a.jsonl", texts(5))
    project.pipeline().run()
    project.write("data/b.jsonl", texts(5, seed=1))
    with monkeypatch.context() as patch:
        patch.delattr(summary, "load")
        assert [project.run()[0].status, project.run()[0].status] == ["built", "up-to-date"]
    assert contents(project.build) == project.clean_build()


def test_a_changed_marker_file_is_noticed(project):
    project.write("data/a.jsonl", texts(2))
    project.pipeline().run()
    project.write("tokenizer/tokenizer_config.json", '{"eos_token": "a"}')
    project.run()
    assert {document[-1] for document in documents(project.corpus)} == {reference().token_to_id("a")}


def test_a_save_to_disk_folder_under_path_is_pointed_to_dataset(project):
    project.write("data/train/state.json", "{}")
    project.write("data/train/data-00000-of-00001.arrow", b"")
    with pytest.raises(ConfigError, match="Name that folder as `dataset`"):
        project.pipeline().run()
