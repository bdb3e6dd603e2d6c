"""A mixture's Fast-LLM and RETURNN configs, without either trainer."""

import re
import runpy
import shutil
from collections import Counter
from pathlib import Path

import pytest
import yaml

import shardwright
from shardwright import tuning
from shardwright.core.reporter import Reporter
from shardwright.trainers.configs import configs
from tests.independent import write_fast_llm, write_legacy, write_megatron
from tests.project import documents, texts
from tests.trainers.test_megatron_config import PLACES, one, shard

FIELDS = {
    "memmap": {"path"},
    "slice": {"dataset", "begin", "end"},
    "concatenated": {"name", "datasets"},
    "blended": {"datasets", "weights"},
}
MASKED = [{"sequences": [[n, 2, 3, 4]], "loss_masking_spans": [(0, 2)]} for n in range(8)]


class Heard(Reporter):
    def __init__(self):
        super().__init__()
        self.notes, self.warnings = [], []

    def note(self, message):
        self.notes.append(message)

    def warn(self, message):
        self.warnings.append(message)


def fast_llm_reads(file):
    """Each member's weight and documents, as Fast-LLM would load them. Fails on whatever it would refuse."""
    text = file.read_text()
    assert not any(isinstance(token, yaml.AnchorToken | yaml.AliasToken) for token in yaml.scan(text))
    config = yaml.safe_load(text)
    assert config.keys() == {"config", "metadata"}
    return list(members(config["config"], file.parent, 1))


def members(node, folder, weight):
    assert node.keys() == {"type"} | FIELDS[node["type"]]
    if node["type"] == "blended":
        assert len(node["datasets"]) == 2  # it refuses one, and draws inexactly from three
        for child, share in zip(node["datasets"], node["weights"], strict=True):
            yield from members(child, folder, weight * share / sum(node["weights"]))
    elif node["type"] == "concatenated":
        assert {child["type"] for child in node["datasets"]} == {"memmap"}
        shards = [rows for child in node["datasets"] for _, rows in members(child, folder, 1)]
        sizes = [sum(map(len, rows)) for rows in shards]
        yield from ((weight * size / sum(sizes), rows) for size, rows in zip(sizes, shards, strict=True))
    elif node["type"] == "slice":
        assert node["dataset"]["type"] == "memmap"
        [(_, whole)] = members(node["dataset"], folder, 1)
        part = whole[round(node["begin"] * len(whole)) : round(node["end"] * len(whole))]
        assert part
        yield weight, part
    else:
        path = Path(node["path"])
        assert not path.is_absolute()
        assert ".." not in path.parts
        file = folder / path
        data = shardwright.open(file if file.is_file() else file.with_suffix(".bin"))
        assert data.num_tokens
        yield weight, [data[i].tolist() for i in range(len(data))]


def mixed(project, inputs, between=(), vocab_size=100, **settings):
    """Opens each input from the folder of its name."""
    opens = [{"type": "open", "name": name, "path": name, "vocab_size": vocab_size} for name in inputs]
    mix = {"type": "read-dataset", "sequence_length": 8, "pad": 0, **({} if between else {"input": inputs}), **settings}
    project.steps(*opens, *between, mix).run(workers=1, reporter=(heard := Heard()))
    return project.build / "mixture", heard


def refusals(project):
    return project.manifest("mixture")["mixture"]["refusals"]


@pytest.mark.parametrize("together", [1, 23, 100])
def test_fast_llm_gets_the_shares_of_tokens_however_the_shards_are_cut(project, monkeypatch, together):
    monkeypatch.setattr(tuning, "FAST_LLM_SHUFFLED_DOCUMENTS", together)
    for name, count in (("a.v1", 3), ("a.v2", 20), ("b c", 7)):
        write_megatron(project.root / "web" / name, [[1] * 10] * count)
    write_megatron(project.root / "web/empty", [[]])
    write_fast_llm(project.root / "code/a.v1.fast_llm_dataset", [[2] * 50] * 40)
    folder, heard = mixed(project, {"web": 3, "code": 1})
    found = sorted(
        (docs[0][0], len(docs), weight) for weight, docs in fast_llm_reads(folder / "fast_llm_config_training.yaml")
    )
    expected = [(1, 3, 0.075), (1, 7, 0.175), (1, 20, 0.5), (2, 40, 0.25)]
    assert found == [pytest.approx(each) for each in expected]
    names = re.findall(r"name: (.*)", (folder / "fast_llm_config_training.yaml").read_text())
    assert len(set(names)) == len(names) == {1: 4, 23: 3, 100: 2}[together]
    assert not any("." in name for name in names)  # or they would share a sampling cache
    assert not any("truncate_documents" in note for note in heard.notes)
    assert "convert --format megatron" in refusals(project)["RETURNN"]


def test_slices_of_one_file_stay_apart(project):
    whole = [[n] * 9 for n in range(23)]
    write_megatron(project.root / "theirs/a", whole)
    for split, begin, end in (("training", 0, 0.7), ("validation", 0.7, 1)):
        node = {"type": "slice", "dataset": {"type": "memmap", "path": "a"}, "begin": begin, "end": end}
        project.write(f"theirs/fast_llm_config_{split}.yaml", yaml.safe_dump(node))
    folder, _ = mixed(project, ["theirs"])
    assert fast_llm_reads(folder / "fast_llm_config_training.yaml") == [(1, whole[:16])]
    assert fast_llm_reads(folder / "fast_llm_config_validation.yaml") == [(1, whole[16:])]
    assert "part of a file" in refusals(project)["RETURNN"]


def test_each_piece_of_a_resegmented_view_is_a_fast_llm_document(project):
    write_megatron(project.root / "theirs/a", [list(range(12))])
    folder, _ = mixed(project, ["theirs"], [{"type": "resegment", "max_tokens": 6}])
    assert fast_llm_reads(folder / "fast_llm_config_training.yaml") == [(1, [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11]])]


def test_spans_get_a_fast_llm_config_with_a_note_and_none_for_returnn(project):
    write_fast_llm(project.root / "theirs/a.fast_llm_dataset", MASKED)
    folder, heard = mixed(project, ["theirs"])
    assert len(fast_llm_reads(folder / "fast_llm_config_training.yaml")) == 1
    assert any("truncate_documents: false" in note for note in heard.notes)
    assert "drop_spans" in refusals(project)["RETURNN"]
    assert not (folder / "returnn.py").exists()


def test_the_advice_for_spans_names_the_text_that_it_would_lose(project):
    write_fast_llm(project.root / "chat/a.fast_llm_dataset", MASKED)
    write_megatron(project.root / "web/a", [[1] * 50])
    [note] = [note for note in mixed(project, ["chat", "web"])[1].notes if "truncate_documents" in note]
    assert "skips every document that is longer" in note
    assert "of 'web' with a `resegment` step of `max_tokens: 8`" in note


@pytest.mark.parametrize(("shards", "warned"), [(300, []), (600, ["Fast-LLM", "RETURNN"])])
def test_more_shards_than_a_trainer_may_open_are_warned_of(shards, warned):
    made = configs(one(*(shard(str(n)) for n in range(shards))), PLACES)
    assert [each.trainer for each in made if any("ulimit -n" in warning for warning in each.warnings)] == warned


@pytest.mark.parametrize("view", [False, True])
def test_spans_that_fast_llm_would_not_read_get_no_config(project, view):
    if view:
        write_fast_llm(project.root / "theirs/a.fast_llm_dataset", MASKED)
    else:
        write_legacy(project.root / "theirs/a", MASKED)
    folder, _ = mixed(project, ["theirs"], [{"type": "reindex", "fraction": 0.9}] * view)
    assert "shardwright convert" in refusals(project)["Fast-LLM"]
    assert not list(folder.glob("*.yaml"))


def test_preference_pairs_come_with_a_warning(project):
    pair = {"sequences": [[1, 2, 1, 3]], "chosen_spans": [(1, 2)], "rejected_spans": [(3, 4)]}
    write_fast_llm(project.root / "theirs/a.fast_llm_dataset", [pair])
    _, heard = mixed(project, ["theirs"])
    assert any("does not train on them" in warning for warning in heard.warnings)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"vocab_size": None}, "`open` the inputs"),
        ({"partition_epoch": 9}, "Lower partition_epoch"),
        ({}, "`resegment`"),
    ],
)
def test_returnn_gets_no_config_that_would_fail_or_miss_the_shares(project, settings, remedy):
    write_megatron(project.root / "short/a", [[1] * 10] * 5)
    write_megatron(project.root / "long/a", [[2] * 200])
    folder, _ = mixed(project, {"short": 1, "long": 1}, **settings)
    assert remedy in refusals(project)["RETURNN"]
    assert not (folder / "returnn.py").exists()


def test_root_moves_the_paths_and_odd_characters_stay_text(project):
    root = "/mnt/it's \"a\\b\" {x}\n#grüße'''"
    project.write("data/a.jsonl", texts(40))
    mix = {"type": "read-dataset", "sequence_length": 16, "root": root}
    project.pipeline(then=[mix], splits={"held-out": "20%", "class": "20%"}).run(workers=1)
    config = runpy.run_path(project.build / "mixture/returnn.py")
    assert config["train"]["data_file"] == [f"{root}/corpus/corpus_00000.bin"]
    for split in ("held-out", "class"):
        assert config[split]["index_file"] == [f"{root}/corpus/corpus_{split}_00000.idx"]
        assert "partition_epoch" not in config[split]
        assert fast_llm_reads(project.build / f"mixture/fast_llm_config_{split}.yaml") == [
            (1, documents(project.corpus, split))
        ]


def test_a_moved_output_has_its_configs_renewed_and_nothing_rebuilt(project):
    project.write("data/a.jsonl", texts(40))
    project.pipeline(then=[{"type": "read-dataset", "sequence_length": 16}]).run(workers=1)
    before = fast_llm_reads(project.build / "mixture/fast_llm_config_training.yaml")
    moved = Path(shutil.move(project.build, project.root / "moved"))
    assert fast_llm_reads(moved / "mixture/fast_llm_config_training.yaml") == before
    assert Counter(result.status for result in project.run(output=moved, workers=1)) == {"up-to-date": 2}
    assert runpy.run_path(moved / "mixture/returnn.py")["train"]["data_file"] == [f"{moved}/corpus/corpus_00000.bin"]
    project.run(workers=1)
    assert (moved / "mixture/manifest.json").read_bytes() == (project.build / "mixture/manifest.json").read_bytes()


def test_a_validation_set_for_each_input_adds_files_and_changes_no_other(project):
    for number, name in enumerate(("web", "code", "books"), 1):
        write_megatron(project.root / name / "part", [[number, n] * 9 for n in range(20)])
    views = [
        {"type": "reindex", "name": f"{name}-split", "input": name, "splits": {"dev": 0.3, "test": 0.2}}
        for name in ("web", "code")
    ]
    settings = {"inputs": ["web", "code", "books"], "between": views, "input": ["web-split", "code-split", "books"]}
    folder, _ = mixed(project, **settings)
    before = {file.name: fast_llm_reads(file) for file in folder.glob("*.yaml")}
    assert "eval_datasets" not in runpy.run_path(str(folder / "returnn.py"))
    assert "validation_sets" not in (folder / "manifest.json").read_text()
    _, heard = mixed(project, **settings, validation_sets="per-input")
    added = {
        f"fast_llm_config_dev.{name}.yaml": [(1, documents(project.build / name, "dev"))]
        for name in ("web-split", "code-split")
    }
    assert {file.name: fast_llm_reads(file) for file in folder.glob("*.yaml")} == before | added
    assert any("leaves out the split 'test': with multiple" in warning for warning in heard.warnings)
    _, heard = mixed(project, ["books"], validation_sets="per-input")
    assert any("`validation_sets` has no effect" in warning for warning in heard.warnings)
    assert "validation" not in (folder / "megatron.args").read_text().replace(str(folder), "")
