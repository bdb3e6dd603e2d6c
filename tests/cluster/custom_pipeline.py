"""One pipeline with a custom step of each kind and an export, for every runner."""

import json
import sys

import pyarrow.parquet as pq

import shardwright
from tests.custom import with_step
from tests.near_copies import plain_losers
from tests.project import documents, encoded, ids, texts
from tests.steps.decontaminate import plain
from tests.steps.reindex import reference

ROWS = texts(300)
TOPICS = {f"data/a.jsonl:{number}#0": text for number, text in enumerate(ROWS, 1)}
SELECTION = {
    "where": {"tokens": {"top": "80%", "within": "topic"}},
    "repeat": [{"where": {"tokens": {"top": "30%"}}, "times": 2.5}],
}
# No `import` statement names the helper, so it does not travel with the steps: each worker finds it on disk.
STEPS = """
    import importlib

    sys.path.append(os.path.dirname(__file__) + "/lib")

    def rules(step):
        with open(os.path.dirname(__file__) + "/places", "a") as log:
            print(type(step).__name__, os.environ.get("SLURM_JOB_ID") or "ray" in sys.modules, file=log)
        return importlib.import_module("cluster_" + "rules")

    class Lines(RowStep):
        def process_batch(self, rows):
            split = rules(self).lines
            return [[{"text": line} for line in split(row["text"])] for row in rows]

    class Reverse(DocumentStep):
        def process(self, document):
            return document.replace(tokens=rules(self).reverse(document.tokens.tolist()))

    class Even(ViewStep):
        def process(self, document):
            return document if rules(self).keeps(document.tokens) else None
"""
RULES = """
def lines(text): return [line for line in text.split("\\n") if line]
def reverse(tokens): return tokens[-2::-1] + tokens[-1:]
def keeps(tokens): return len(tokens) % 2 == 0
"""


def with_custom_steps(project, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])  # the steps add to it
    project.write("lib/cluster_rules.py", RULES)
    project.write("quiz.jsonl", ROWS[::10])
    project.write("topics.jsonl", [{"id": id, "topic": topic} for id, topic in reversed(TOPICS.items())])
    return with_step(project, STEPS, ROWS).steps(
        {"type": "source", "path": "data/a.jsonl", "attributes": {"whole": "text"}},
        {"type": "mine:Lines"},
        {"type": "tokenize", "tokenizer": "tokenizer"},
        {"type": "write-shard", "name": "lines", "documents_per_shard": 200},
        {"type": "mine:Reverse"},
        {"type": "write-shard", "name": "reversed", "documents_per_shard": 150},
        {"type": "mine:Even", "name": "even"},
        {"type": "export", "tokens_per_file": 2000},
        {"type": "deduplicate", "input": "lines", "threshold": 1},
        {"type": "annotate", "input": "lines", "path": "topics.jsonl", "attributes": ["topic"], "missing": "keep"},
        {"type": "decontaminate", "input": "lines", "benchmarks": {"quiz": "quiz.jsonl"}},
        {"type": "reindex", "input": "annotated", **SELECTION},
        {"type": "decode", "input": "lines"},
        {"type": "tokenize", "tokenizer": "tokenizer"},
        {"type": "write-shard", "name": "again"},
    )


def require_custom_results(project):
    """After a run on a cluster, and before any other."""
    places = {tuple(line.split()) for line in (project.root / "places").read_text().splitlines()}
    assert {step for step, _ in places} == {"Lines", "Reverse", "Even"}
    assert "False" not in {place for _, place in places}
    lines = encoded(line for text in ROWS for line in text.split("\n") if line)
    backwards = [[*reversed(tokens[:-1]), tokens[-1]] for tokens in lines]
    even = [tokens for tokens in backwards if len(tokens) % 2 == 0]
    for name, expected in {"lines": lines, "reversed": backwards, "even": even}.items():
        assert documents(project.build / name) == expected
        assert list(json.loads((project.build / name / "trace/modules.json").read_text())) == ["lib/cluster_rules.py"]
    assert (documents(project.build / "again"), ids(project.build / "again")) == (lines, ids(project.build / "lines"))
    stored = dict(
        zip(ids(project.build / "lines"), (line for text in ROWS for line in text.split("\n") if line), strict=True)
    )
    losers = plain_losers(list(stored.values()), threshold=1)
    assert ids(project.build / "deduplicated") == [id for n, id in enumerate(stored) if n not in losers] != list(stored)
    assert plain.findings_of(project.build / "decontaminated") == plain.expected(stored, {"quiz": ROWS[::10]})[0] != []
    topics = shardwright.open(project.build / "annotated").attributes()["topic"].to_pylist()
    assert topics == list(map(TOPICS.get, ids(project.build / "lines")))
    assert list(filter(None, topics)) == ROWS
    wholes = [text for text in ROWS for line in text.split("\n") if line]
    assert pq.read_table(project.build / "reversed/attributes")["whole"].to_pylist() == wholes
    rows = [{"id": id, "tokens": len(own), "topic": TOPICS.get(id)} for id, own in zip(stored, lines, strict=True)]
    [(_, chosen)], _ = reference.reindex([("train", rows)], SELECTION)
    assert sorted(ids(project.build / "reindexed")) == sorted(row["id"] for row in chosen)
    assert project.manifest("reindexed")["repeated"] > 0
    files = sorted((project.build / "exported").glob("*.parquet"))
    assert len(files) > 1
    assert [ids for file in files for ids in pq.read_table(file)["input_ids"].to_pylist()] == even
