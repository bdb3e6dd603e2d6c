"""Seeded properties of every registered format, so a new one is covered by itself."""

from random import Random

import numpy as np
import pytest

import shardwright
from shardwright import tuning
from shardwright.formats import registry
from shardwright.formats.capacity import Needs, refusal
from tests.formats.any_format import NAMES, WRITTEN, corpus_for, damages, dtypes_of, meaning, stream, write
from tests.independent import KINDS, contents, joined


@pytest.mark.parametrize("name", NAMES)
def test_any_corpus_reads_back(tmp_path, name, monkeypatch):
    monkeypatch.setattr(tuning, "TOKEN_BLOCK", 16)
    format = registry.named(name)
    for seed in range(40):
        rng = Random(seed)
        dtype = rng.choice(dtypes_of(format))
        documents = corpus_for(format, rng, rng.choice([1, 2, 5, 30]), dtype)
        how = write(format, tmp_path / str(seed), documents, dtype)
        data = shardwright.open(tmp_path / str(seed), **how)
        assert data.dtype.itemsize == np.dtype(dtype).itemsize
        assert meaning(contents(data), format.marks_documents) == meaning(documents, format.marks_documents), seed


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", NAMES)
def test_any_corpus_survives_a_tour_of_every_format_that_can_hold_it(project, name, seed):
    format, rng = registry.named(name), Random(f"{name} {seed}")
    documents = corpus_for(format, rng, rng.choice([3, 30]), "uint16")
    steps = [{"type": "open", "path": "old"} | write(format, project.root / "old", documents, "uint16")]
    needs = Needs(
        span_kinds=[kind for kind in KINDS if any(kind in document for document in documents)],
        several_sequences=any(len(document["sequences"]) != 1 for document in documents),
    )
    tour = [each for each in map(registry.named, WRITTEN) if not refusal(each, needs)]
    rng.shuffle(tour)
    tour.sort(key=lambda each: not each.marks_documents)  # no later format could get the boundaries back
    tour.append(tour[0])
    for number, each in enumerate(tour):
        dtype = rng.choice([dtype for dtype in each.dtypes if dtype in ("uint16", "int32", "uint32", "int64")])
        how = rng.choice([{"type": "convert"}, {"type": "write-shard", "documents_per_shard": rng.choice([2, 100])}])
        steps.append(how | {"name": f"s{number}", "format": each.name, "dtype": dtype})
    results = project.steps(*steps).run(workers=1)[-len(tour) :]
    marked, count = format.marks_documents, len(documents)
    for number, (each, result) in enumerate(zip(tour, results, strict=True)):
        found, wanted = contents(shardwright.open(project.build / f"s{number}")), documents
        marked &= each.marks_documents
        count -= result.manifest.dropped.get("in a shard without tokens", 0)
        assert len(found) == count or not marked
        if count < len(documents):
            found, wanted = list(filter(joined, found)), list(filter(joined, wanted))
        assert meaning(found, marked) == meaning(wanted, marked)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", NAMES)
def test_any_damage_gives_our_error_or_a_well_formed_read(tmp_path, name, seed):
    format, rng, folder = registry.named(name), Random(f"{name} {seed}"), tmp_path / "c"
    dtype = rng.choice(dtypes_of(format))
    documents = corpus_for(format, rng, 3, dtype)
    how, refused = write(format, folder, documents, dtype), 0
    for file in sorted(filter(lambda path: path.is_file(), folder.iterdir())):
        for cut in damages(file, rng):
            try:
                data = shardwright.open(folder, **how)
                found, sequences = contents(data), [sequence.tolist() for sequence in data]
                assert all(isinstance(data.document(number).id, str) for number in range(data.num_documents))
            except shardwright.Error as error:
                assert str(folder) in str(error)
                refused += 1
                continue
            assert sequences == [sequence for document in found for sequence in document["sequences"]]
            assert len(stream(found)) == data.num_tokens
            for document in found:
                spans = [span for kind in KINDS for span in document.get(kind, [])]
                assert all(0 <= begin < end <= len(joined(document)) for begin, end in spans)
            # Bare tokens can be cut unnoticed. So can a file that states no width, if it is cut to an exact half.
            if cut and not how and data.dtype.itemsize == np.dtype(dtype).itemsize:
                assert meaning(found, format.marks_documents) == meaning(documents, format.marks_documents), file
    assert refused
