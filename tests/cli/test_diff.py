import random
import shutil
import tempfile

import numpy as np
import pytest

from shardwright import tuning
from shardwright.cli.diff.hashing import HashRange
from tests import independent
from tests.cli.commands import call
from tests.plain_diff import counts, diff, held, plain_counts
from tests.project import texts

WITH_IDS = {"columns": {"text": "text", "id": "id"}}
MIX = {"type": "read-dataset", "name": "mix", "sequence_length": 16}


def rebuilt(project):
    """The last build, set aside, and a new one."""
    old = shutil.copytree(project.build, project.root / "old", symlinks=True)
    project.run()
    return old, project.build


def test_formats_dtypes_sharding_order_and_boundaries_do_not_count(project):
    project.write("data/a.jsonl", texts(20))
    others = [
        {"name": "wide", "type": "write-shard", "format": "fast-llm", "dtype": "int32", "documents_per_shard": 7},
        {"name": "shuffled", "type": "write-shard", "shuffle": True},
        {"name": "cut", "type": "resegment", "max_tokens": 5},
    ]
    project.pipeline(then=[step | {"input": "corpus"} for step in others]).run()
    notes = {"wide": [], "shuffled": ["another order"], "cut": ["other sequences"]}
    for name, endings in notes.items():
        [part] = diff(project.corpus, project.build / name, 0)["parts"]
        assert counts(part) == {"same": 20, "added": 0, "removed": 0, "changed": 0}
        assert [" ".join(note.split()[-2:]) for note in part["notes"]] == endings


def test_what_differs_is_named_with_examples(project):
    rows = [{"id": f"\x1b{n}", "text": text} for n, text in enumerate(["the river", "a stone", "of bread", "light"])]
    project.write("data/a.jsonl", rows)
    project.pipeline(WITH_IDS).run()
    project.write("data/a.jsonl", [rows[3], rows[0] | {"text": "the winter"}, rows[1]])
    project.write("data/b.jsonl", [{"id": "new", "text": "maps"}])
    old, new = rebuilt(project.pipeline(WITH_IDS, documents_per_shard=2))
    assert counts(diff(old, new, 1)) == {"same": 2, "added": 1, "removed": 1, "changed": 1}
    lines = call("diff", old, new, status=1).stdout.splitlines()
    assert lines[:4] == [
        "corpus: differs (documents: 2 same, 1 added, 1 removed, 1 changed)",
        "  setting: corpus.documents_per_shard changed from 1000000 to 2",
        "  input: data/a.jsonl changed",
        "  input: data/b.jsonl was added",
    ]
    assert [(line.split(" (train)")[0], line.split(", ")[-1]) for line in lines[4:]] == [
        ("  added: new", "'maps'"),
        ("  removed: \\x1b2", "'of bread'"),
        ("  changed: \\x1b0", "'the river' became 'the winter'"),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_copies_of_contents_and_ids_are_counted_as_the_reference_does(project, monkeypatch, seed):
    for name, value in {"SORT_RECORDS": 7, "SORT_FAN_IN": 3, "SCAN_DOCUMENTS": 11}.items():
        monkeypatch.setattr(tuning, name, value)
    rng, found = random.Random(seed), []
    for side in "ab":
        rows = [{"id": rng.randrange(6), "text": str(rng.choice([0, 1, rng.randrange(30)]))} for _ in range(30)]
        project.write("data/a.jsonl", rows[seed * (side == "a") :])
        project.pipeline(WITH_IDS).run(output=project.root / side)
        found.append(held(project.root / side, ["train"]))
    assert counts(diff(project.root / "a", project.root / "b", 1)) == plain_counts(*found)


def test_spans_count_by_what_they_cover_and_places_in_shards_are_no_ids(tmp_path):
    def corpus(name, **spans):
        independent.write_fast_llm(tmp_path / name / "x.fast_llm_dataset", [{"sequences": [[1, 2, 3, 4]], **spans}])
        return tmp_path / name

    masked = corpus("masked", loss_masking_spans=[(0, 2)])
    diff(masked, corpus("halves", loss_masking_spans=[(0, 1), (1, 2)]), 0)
    for other in corpus("longer", loss_masking_spans=[(0, 3)]), corpus("plain"):
        assert counts(diff(masked, other, 1)) == {"same": 0, "added": 1, "removed": 1, "changed": 0}
    pair = corpus("pair", chosen_spans=[(1, 2)], rejected_spans=[(2, 4)])
    diff(pair, corpus("swapped", chosen_spans=[(2, 4)], rejected_spans=[(1, 2)]), 1)


def test_a_changed_mask_and_a_move_to_another_split_are_changes(project):
    source = {"columns": {"text": "text", "loss_masking_spans": "spans"}, "span_end": "exclusive"}
    project.write("data/a.jsonl", [{"text": text, "spans": [[0, 1]]} for text in texts(10)])
    project.pipeline(source).run()
    project.write("data/a.jsonl", [{"text": text, "spans": [[0, 1]] * (n > 0)} for n, text in enumerate(texts(10))])
    [part] = diff(*rebuilt(project.pipeline(source, splits={"validation": 0.3})), 1)["parts"]
    moved = {id for _, id in held(project.corpus, ["validation"])}
    assert part["changed"] == len(moved | {"data/a.jsonl:1"}) == 10 - part["same"]
    assert part["examples"][0]["detail"].endswith("loss_masking_spans [0-1] became []")
    assert part["examples"][1]["detail"] == "it moved to validation"


def test_equal_fingerprints_read_no_token_and_builds_go_by_their_folders(project, monkeypatch):
    project.write("data/a.jsonl", texts(10))
    project.pipeline(then=[MIX, {"type": "export", "name": "rows", "input": "corpus"}]).run()
    old, new = rebuilt(project)
    with monkeypatch.context() as patched:
        patched.delattr(HashRange, "run")
        assert call("diff", old, new).stdout.splitlines() == [
            "corpus: the same 10 documents, by fingerprint",
            "mix: the same 10 documents, by fingerprint",
            "rows: the same, by fingerprint",
        ]
    diff(old / "mix", new / "corpus", 0)
    assert "is an export" in call("diff", old / "rows", new / "corpus", status=2).stderr
    assert "this build's folders: corpus, mix, rows" in call("diff", old, new / "corpus", status=2).stderr
    project.pipeline(then=[MIX | {"seed": 1}, {"type": "reindex", "name": "all", "input": "corpus", "fraction": 1}])
    project.run()
    parts = {part["name"]: part for part in diff(old, new, 1)["parts"]}
    assert (parts["mix"]["same"], parts["mix"]["differences"]) == (10, ["its seed changed from 1234 to 1"])
    assert (parts["all"]["added"], parts["all"]["differences"]) == (10, ["only B has it"])


def test_a_fingerprint_does_not_vouch_for_the_middle_of_a_foreign_file(project):
    for side in 0, 1:
        tokens = np.ones(1_200_000, "u2")
        tokens[600_000] += side
        (root := project.root / str(side)).mkdir()
        tokens.tofile(root / "x.bin")
        call("resegment", root / "x.bin", root / "view", "--dtype", "uint16", "--max-tokens", 100_000)
    views = [project.root / side / "view" for side in "01"]
    assert len({(view / "manifest.json").read_bytes() for view in views}) == 1
    diff(*views, 1)


def test_every_error_is_status_2_and_scratch_is_removed(project, monkeypatch, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    project.write("data/a.jsonl", texts(5))
    project.pipeline().run()
    old, new = rebuilt(project.pipeline(dtype="int32"))
    diff(old, new, 0)
    assert not list(scratch.iterdir())
    assert "no such folder" in call("diff", old, tmp_path / "absent", status=2).stderr
    assert "it is empty" in call("diff", "", new, status=2).stderr
    (new / "corpus/corpus_00000.bin").write_bytes(b"")
    assert "it has 0 bytes" in call("diff", new, new, status=2).stderr


def test_a_mixtures_weights_go_with_the_documents_and_not_with_their_place_in_the_list(project):
    project.write("few.jsonl", texts(10))
    project.write("many.jsonl", texts(30, seed=1))

    def built(output, a, b, *blends):
        steps = []
        for name, path in ("a", a), ("b", b):
            steps += [{"type": "source", "path": path}, {"type": "tokenize", "tokenizer": "tokenizer"}]
            steps += [{"type": "write-shard", "name": name}]
        steps += [MIX | {"name": f"m{n}", "input": blend, "token_budget": 320} for n, blend in enumerate(blends)]
        return [each.path for each in project.steps(*steps).run(project.root / output, workers=1)[2:]]

    first, reordered, swapped = built(
        "one", "few.jsonl", "many.jsonl", {"a": 9, "b": 1}, {"b": 1, "a": 9}, {"b": 9, "a": 1}
    )
    (crossed,) = built("two", "many.jsonl", "few.jsonl", {"a": 9, "b": 1})
    assert "samples may differ" in call("diff", first, reordered).stdout
    assert "from [18, 2] to [2, 18]" in call("diff", first, swapped, status=1).stdout
    assert "divide the documents in another way" in call("diff", first, crossed, status=1).stdout
