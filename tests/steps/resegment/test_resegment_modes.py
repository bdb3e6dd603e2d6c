"""Every mode of resegment against a plain, slow reference, with chunks so small that everything crosses one."""

import json
import random
from collections import namedtuple
from itertools import groupby

import pytest

import shardwright
from shardwright import steps, tuning
from shardwright.errors import DataError
from tests import independent
from tests.project import encoded, ids, texts

END = 65535
MASK = "loss_masking_spans"
Token = namedtuple("Token", "place id masked source")  # `place` counts tokens in the data file
Document = namedtuple("Document", "id sequences")


def cut(tokens, max_tokens, overlap=0, break_after=()):
    pieces = []
    while len(tokens) > max_tokens:
        ends = [end for end in range(overlap + 1, max_tokens + 1) if tokens[end - 1].id in break_after]
        end = max(ends, default=max_tokens)
        pieces.append(tokens[:end])
        tokens = tokens[end - overlap :]
    return [*pieces, tokens]


def cut_at(tokens, token, cut):
    pieces = [[]]
    for each in tokens:
        if each.id == token and cut == "before":
            pieces.append([])
        pieces[-1].append(each)
        if each.id == token and cut == "after":
            pieces.append([])
    return [piece for piece in pieces if piece]


def joined(document):
    return [token for sequence in document.sequences for token in sequence]


def runs(tokens):
    return [[token for _, token in run] for _, run in groupby(enumerate(tokens), lambda at: at[1].place - at[0])]


def reference(documents, traced, by, **settings):
    """None where the step must refuse."""
    if by == "length":
        return [Document(d.id, [piece for s in d.sequences for piece in cut(s, **settings)]) for d in documents]
    if by == "document":
        if any(len(runs(joined(d))) > 1 for d in documents):
            return None
        return [Document(d.id, [joined(d)] if d.sequences else []) for d in documents]
    stream = [token._replace(source=d.id) for d in documents for token in joined(d)]
    pieces = [piece for run in runs(stream) for piece in (cut if by == "window" else cut_at)(run, **settings)]
    return [Document(p[0].source if traced else f"c/doc-{n}", [p]) for n, p in enumerate(pieces)] or None


def placed(documents, names):
    result, place = [], 0
    for name, document in zip(names, independent.as_documents(documents), strict=True):
        masked = {place + n for span in document.get(MASK, []) for n in range(*span)}
        sequences = []
        for sequence in document["sequences"]:
            sequences.append([Token(at, id, at in masked, name) for at, id in enumerate(sequence, place)])
            place += len(sequence)
        result.append(Document(name, sequences))
    return result


def random_input(rng, kind, project):
    """The settings of `open`, and the documents."""
    prefix, names = project.root / "in" / "c", [f"c/doc-{n}" for n in range(12)]
    documents = independent.random_documents(rng, 12, sequences=kind in ("megatron", "scattered"))
    if kind in ("legacy", "fast-llm"):
        documents = independent.random_documents(rng, 10, kinds=[MASK])
        documents[4:4] = [{"sequences": [[]]}] * 2
    if kind == "ours":
        rows = texts(12, rng.randrange(100), words=3)
        project.write("data/a.jsonl", rows)
        project.pipeline(tokenize={"engine": "reference"}).run(workers=1)
        return {"path": project.corpus}, placed(encoded(rows), ids(project.corpus))
    if kind == "raw":
        tokens = [token for document in documents for token in independent.joined(document)]
        return {"path": independent.write_raw(f"{prefix}.bin", tokens), "dtype": "uint16"}, placed([tokens], names[:1])
    if kind == "fast-llm":
        independent.write_fast_llm(f"{prefix}.fast_llm_dataset", documents, rng.choice(["uint16", "uint32", "int64"]))
    else:
        (independent.write_legacy if kind == "legacy" else independent.write_megatron)(prefix, documents)
    documents = placed(documents, names)
    if kind == "scattered":  # gaps, repeats and another order
        documents = [Document(name, rng.choice(documents).sequences) for name in names]
        sequences = [sequence for document in documents for sequence in document.sequences]
        starts = [2 * sequence[0].place if sequence else 0 for sequence in sequences]
        bounds = independent.running(len(document.sequences) for document in documents)
        independent.write_index(f"{prefix}.idx", starts, list(map(len, sequences)), bounds)
    return {"path": prefix.parent}, documents


def random_settings(rng, by):
    if by in ("document", "token"):
        marker = {"token": rng.choice([0, 0, END, END, 70_000]), "cut": rng.choice(["after", "before"])}
        return marker if by == "token" else {}
    size = rng.choice([1, 2, 3, 5, 9])
    listed = rng.choice([[], [], [END], [0, END, 70_000], [*range(20)], [70_000]])
    return {"max_tokens": size, "overlap": rng.choice([0, rng.randrange(size)]), "break_after": listed}


def require_equal(folder, expected):
    data = shardwright.open(folder)
    found = independent.contents(data)
    assert [d["sequences"] for d in found] == [[[t.id for t in s] for s in d.sequences] for d in expected]
    masked = [{n for n, token in enumerate(joined(d)) if token.masked} for d in expected]
    assert [{n for span in d.get(MASK, []) for n in range(*span)} for d in found] == masked
    assert ids(folder) == [d.id for d in expected]
    tags = [f"doc-{n}/seq-{j}" for n, d in enumerate(expected) for j in range(len(d.sequences))]
    assert [data.tag(i).partition("/")[2] for i in range(len(data))] == tags
    [shard] = json.loads((folder / "manifest.json").read_text())["shards"]
    places = [token.place for d in expected for token in joined(d)]
    assert (shard["tokens"], shard["masked_tokens"]) == (len(places), sum(map(len, masked)))
    if shard["contiguous"]:
        assert places == list(range((folder / f"{shard['name']}.bin").stat().st_size // data.dtype.itemsize))


MODES = ["length", "document", "token", "window"]
KINDS = ["megatron", "scattered", "legacy", "fast-llm", "raw", "ours"]


def check_a_chain(project, monkeypatch, kind, by, seed):
    """The mode, another over its result, and the mode again."""
    rng = random.Random(f"{kind} {by} {seed}")
    opening, documents = random_input(rng, kind, project)
    chunk = rng.choice([1, 2, 3, 7])
    monkeypatch.setattr(tuning, "INDEX_CHUNK", chunk)
    monkeypatch.setattr(tuning, "PIECES_AT_ONCE", rng.choice([1, 2, 3, 7]))
    monkeypatch.setattr(tuning, "TOKEN_BLOCK", rng.choice([1, 4, 11, 50]))
    for number, mode in enumerate([by, rng.choice(MODES), by]):
        settings, output = random_settings(rng, mode), project.root / f"out{number}"
        pipeline = shardwright.Pipeline(
            output=output, steps=[steps.Open(**opening), steps.Resegment(by=mode, **settings)]
        )
        documents = reference(documents, kind == "ours", mode, **settings)
        if documents is None:
            with pytest.raises(DataError, match="overlap or lie apart" if mode == "document" else "would be empty"):
                pipeline.run(workers=1)
            return
        pipeline.run(workers=1)
        require_equal(output / "resegmented", documents)
        opening = {"path": output / "resegmented"}


@pytest.mark.parametrize(("kind", "by"), list(zip(KINDS, [*MODES, "token", "window"], strict=True)))
def test_each_mode_agrees_with_the_reference_on_its_own_output_too(project, monkeypatch, kind, by):
    check_a_chain(project, monkeypatch, kind, by, seed=0)
