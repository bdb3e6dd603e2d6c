"""`megatron_tokenizer`: the tokenizer that megatron-core builds from megatron.args, against the stored data."""

import pytest

import shardwright
from benchmarks.inputs import PUBLISHED, published
from tests.peers.megatron_trainer import arguments, build, tokens
from tests.project import documents
from tests.tokenization import builders

TEXTS = builders.TEXTS[:4]


def padded_folder(project):
    """transformers takes its pad token from here, unless it is told that there is none."""
    spec = builders.with_token(builders.from_merges([("t", "h")]), "<pad>", special=True)
    padding = {"strategy": "BatchLongest", "direction": "Right", "pad_to_multiple_of": None, "pad_type_id": 0}
    spec["padding"] = padding | {"pad_id": spec["added_tokens"][-1]["id"], "pad_token": "<pad>"}
    return builders.save(spec | {"decoder": builders.byte_level_split()}, project.root / "padded", builders.END)


@pytest.mark.parametrize(
    ("name", "size", "end"),
    [
        ("folder", 259, 257),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 49_152, 2),  # whose own class in transformers splits digits otherwise
        ("llama3", 128_256, 128_001),
        ("tekken", 131_072, 2),
        ("mistral-v1", 32_000, 2),
    ],
)
def test_megatron_builds_the_datas_tokenizer_and_replay_stays_exact(project, name, size, end):
    given = published(name) if name in PUBLISHED else padded_folder(project) if name == "folder" else name
    project.write("data/a.jsonl", [*TEXTS, "a quoted <pad>, which some tokenizers parse"])
    mix = {"type": "read-dataset", "sequence_length": 8, "token_budget": 800, "megatron_tokenizer": True}
    project.pipeline(tokenize={"tokenizer": str(given), "special_tokens": "parse"}, then=[mix])
    assert not [warning for warning in project.warnings(workers=1) if "Megatron" in warning]

    args = arguments(project.build / "mixture" / "megatron.args")
    train, _, _ = build(args, [args.train_samples, 0, 0])
    tokenizer, bos = train.config.tokenizer, project.manifest()["tokenizer"]["bos"]
    assert (tokenizer.vocab_size, tokenizer.eod) == (size, end)
    for text, stored in zip(TEXTS, documents(project.corpus), strict=False):
        assert [*bos, *tokenizer.tokenize(text), tokenizer.eod] == stored
        # As fill-in-the-middle decodes a document, before it encodes the three parts.
        assert tokenizer._tokenizer.ids_to_text(stored, remove_special_tokens=True) == text

    replay = shardwright.samples(project.build / "mixture", replay="megatron")
    assert [sample["input_ids"].tolist() for sample in replay] == [tokens(train, n) for n in range(100)]
    assert all(train[n]["loss_mask"].all() for n in range(100))
