"""Small, slow writers of each format that share no code with shardwright.

A document is `{"sequences": [[id, ...], ...]}`, with half-open `(begin, end)` pairs under a span kind if it has any.
A plain list of IDs stands for a document of one sequence.
"""

import json
import struct
from pathlib import Path

KINDS = ("loss_masking_spans", "chosen_spans", "rejected_spans")
CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "float64": 6, "float32": 7, "uint16": 8}
LETTERS = dict(zip([*CODES, "uint32", "uint64"], "BbhiqdfHIQ", strict=True))


def pack(letter, values):
    values = list(values)
    return struct.pack(f"<{len(values)}{letter}", *values)


def running(counts):
    totals = [0]
    for count in counts:
        totals.append(totals[-1] + count)
    return totals


def as_documents(documents):
    return [document if isinstance(document, dict) else {"sequences": [list(document)]} for document in documents]


def joined(document):
    return [token for sequence in document["sequences"] for token in sequence]


def _write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)
    return Path(path)


def write_raw(path, tokens, dtype="uint16"):
    return _write(path, pack(LETTERS[dtype], tokens))


def write_index(path, starts, lengths, bounds=None, dtype="uint16"):
    """A Megatron index with any byte starts."""
    bounds = range(len(lengths) + 1) if bounds is None else bounds
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, CODES[dtype], len(lengths), len(bounds))
    return _write(path, header + pack("i", lengths) + pack("q", starts) + pack("q", bounds))


def _write_data(prefix, sequences, dtype):
    write_raw(f"{prefix}.bin", [token for sequence in sequences for token in sequence], dtype)
    lengths = [len(sequence) for sequence in sequences]
    return [start * struct.calcsize(LETTERS[dtype]) for start in running(lengths)[:-1]], lengths


def write_megatron(prefix, documents, dtype="uint16"):
    documents = as_documents(documents)
    starts, lengths = _write_data(prefix, [s for document in documents for s in document["sequences"]], dtype)
    write_index(f"{prefix}.idx", starts, lengths, running(len(d["sequences"]) for d in documents), dtype)
    return Path(prefix)


def write_legacy(prefix, documents, dtype="int32", version=3, empty_span_lists=False):
    """`empty_span_lists` writes the zero counts that Fast-LLM left when it was given lists without any span."""
    documents = as_documents(documents)
    starts, lengths = _write_data(prefix, [joined(document) for document in documents], dtype)
    masking, preference = (any(document.get(kind) for document in documents) for kind in KINDS[:2])
    index = b"MMIDIDX\0\0" + struct.pack("<Q", version) + bytes([masking, preference])[: version - 1]
    index += struct.pack("<BQQ", CODES[dtype], len(lengths), len(lengths) + 1) + pack("i", lengths) + pack("q", starts)
    if masking or empty_span_lists:
        index += pack("i", [len(document.get(KINDS[0], [])) for document in documents])
    for kind in KINDS:
        index += b"".join(pack("i", [a, b - 1]) for document in documents for a, b in document.get(kind, []))
    _write(f"{prefix}.idx", index + pack("q", range(len(lengths) + 1)))
    return Path(prefix)


def write_fast_llm(path, documents, dtype="int32", root=None, advantages=False, bare=False):
    """`root` adds keys to the config. `advantages` adds a `token_data` section. `bare` makes the tokens the root."""
    documents = as_documents(documents)
    tokens = [token for document in documents for token in joined(document)]
    offsets = pack("q", running(len(joined(document)) for document in documents))
    body = bytearray(33) + (b"" if bare else b"lm begin")

    def section(kind, arrays, **fields):
        begin, marker = len(body), kind.replace("_", " ").encode()
        body.extend(marker + b" begin" + arrays + marker + b" end")
        return {"type": kind, "begin": begin, "end": len(body), "num_documents": len(documents), **fields}

    config = section("token", pack(LETTERS[dtype], tokens) + offsets, num_tokens=len(tokens), data_type=dtype)
    if not bare:
        config = {"tokens": config}
        for kind in KINDS:
            config[kind] = {"type": "none"}
            if any(kind in document for document in documents):
                spans = [document.get(kind, []) for document in documents]
                arrays = b"".join(pack("i", span) for listed in spans for span in listed)
                config[kind] = section(
                    "range", arrays + pack("i", running(map(len, spans))), num_ranges=len(arrays) // 8
                )
        if advantages:
            arrays = pack("f", range(len(tokens))) + offsets
            config["advantages"] = section("token_data", arrays, num_tokens=len(tokens), shape=[], data_type="float32")
        body.extend(b"lm end")
        config = {"type": "language_model", "begin": 33, "end": len(body), **config}
    text = json.dumps(config | (root or {})).encode()
    body[:33] = b"fast_llm_prepared_dataset" + struct.pack(">Q", len(body))
    return _write(path, body + struct.pack(">I", len(text)) + text)


def random_documents(rng, count, largest=65535, sequences=False, kinds=()):
    """From a `random.Random`. With `sequences`, a document has none to three; with `kinds`, it is never empty."""
    documents = []
    for _ in range(count):
        sizes = [rng.choice([0, 1, 2, 5, 20]) + bool(kinds) for _ in range(rng.randint(0, 3) if sequences else 1)]
        document = {"sequences": [[rng.choice([0, largest, rng.randint(0, largest)]) for _ in range(n)] for n in sizes]}
        for kind in kinds if sum(sizes) else ():
            begins = [rng.randrange(sum(sizes)) for _ in range(rng.randint(0, 3) if kind == KINDS[0] else 1)]
            if begins:
                document[kind] = [(begin, rng.randint(begin + 1, sum(sizes))) for begin in begins]
        documents.append(document)
    return documents


def contents(data):
    """What `shardwright.open` returned, in the form that the writers here take."""
    return [
        {"sequences": [sequence.tolist() for sequence in document.sequences]}
        | {kind: getattr(document, kind) for kind in KINDS if getattr(document, kind)}
        for document in map(data.document, range(data.num_documents))
    ]


def write_llm_c(path, tokens, dtype="uint16", magic=None):
    """`magic=20240520` with uint32 is what one fork writes."""
    magic = magic or {"uint16": 20240520, "uint32": 20240801}[dtype]
    header = pack("i", [magic, 1 if magic == 20240520 else 7, len(tokens), *[0] * 253])
    return _write(path, header + pack(LETTERS[dtype], tokens))


def read_llm_c(path):
    """As strict as llm.c's own loaders."""
    content = Path(path).read_bytes()
    magic, version, count, *rest = struct.unpack("<256i", content[:1024])
    assert count > 0 and not any(rest)
    return list(struct.unpack(f"<{count}{ {(20240520, 1): 'H', (20240801, 7): 'I'}[magic, version] }", content[1024:]))


def write_fairseq(prefix, sequences, dtype="uint16"):
    starts, lengths = _write_data(prefix, sequences, dtype)
    header = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, (CODES | {"uint32": 9, "uint64": 10})[dtype], len(lengths))
    _write(f"{prefix}.idx", header + pack("i", lengths) + pack("q", starts))
    return Path(prefix)
