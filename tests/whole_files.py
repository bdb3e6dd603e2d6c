"""Mixtures for nanotron and OLMo-core, of two inputs whose texts all differ."""

import pytest
import yaml

from tests.project import texts

EACH = pytest.mark.parametrize(
    ("trainer", "format", "file"), [("nanotron", "datatrove", "nanotron.yaml"), ("OLMo-core", "olmo", "olmo_core.yaml")]
)
ROWS = {"web": texts(120, 1), "code": texts(60, 2)}
ROLES = {"prompt": "prompt", "completion": "completion"}
ANSWERS = [{"prompt": f"{text} ", "completion": text} for text in texts(40, 3, words=5)]


def written(project, name, format, rows=None, tokenize=(), source=(), **settings):
    project.write(f"data/{name}.jsonl", rows or ROWS[name])
    return [
        {"type": "source", "path": f"data/{name}.jsonl", **dict(source)},
        {"type": "tokenize", "tokenizer": "tokenizer", **dict(tokenize)},
        {"type": "write-shard", "name": name, "format": format, "documents_per_shard": 50, **settings},
    ]


def both(project, format):
    return [*written(project, "web", format, splits={"validation": "10%"}), *written(project, "code", format)]


def answers(project, format, **settings):
    return written(project, "answers", format, ANSWERS, source={"columns": ROLES}, **settings)


def mix(project, steps, then=(), **settings):
    """Returns the last step's manifest."""
    step = {"type": "read-dataset", "name": "mix", "sequence_length": 16, **settings}
    return project.steps(*steps, step, *then).run(workers=1)[-1].manifest


def loaded(project, file, name="mix"):
    return yaml.safe_load((project.build / name / file).read_text())
