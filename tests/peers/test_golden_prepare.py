"""What Fast-LLM 7d61a1ba's `prepare` wrote, against the pipeline that is imported from the same config."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from transformers import AutoTokenizer

import shardwright
from shardwright.batches.documents import SPAN_KINDS
from shardwright.cli.main import cli

GOLDEN = Path(__file__).parents[2].parent / "shared" / "golden" / "fast_llm"
# The rows that upstream keeps and we drop, from 1.
DROPPED = {
    "prepare_text": {3: "empty"},
    "prepare_loss_masking": {},
    "prepare_preference": {},
    "prepare_conversation": {3: "nothing_to_learn"},
}


def shards(case):
    return [json.loads(path.read_bytes()) for path in sorted((GOLDEN / case / "output").glob("*.expected.json"))]


def described(tokens, spans):
    return tokens, {kind: {n for begin, end in spans(kind) for n in range(begin, end)} for kind in SPAN_KINDS}


def upstream(case):
    found = (document for shard in shards(case) for document in shard["documents"])
    return {n: described(*each["sequences"], lambda kind: each.get(kind, [])) for n, each in enumerate(found, 1)}  # noqa: B023


def imported(case, tmp_path, chat_template=None):
    """Our documents by their row, and the manifest."""
    copy = shutil.copytree(GOLDEN / case, tmp_path / "theirs", ignore=shutil.ignore_patterns("output"))
    copy.chmod(0o755)
    if "chat_template" in (first := shards(case)[0]):
        tokenizer = AutoTokenizer.from_pretrained(first["tokenizer"])
        tokenizer.chat_template = chat_template or first["chat_template"]
        tokenizer.save_pretrained(copy / "chat_tokenizer")
    result = CliRunner().invoke(cli, ["init", str(tmp_path / "ours"), "--from-fast-llm", str(copy / "prepare.yaml")])
    assert result.exit_code == 0, result.output
    shardwright.Pipeline.load(tmp_path / "ours/pipeline.yaml").run(workers=1)
    corpus, found = tmp_path / "ours/build/corpus", {}
    manifest = json.loads((corpus / "manifest.json").read_bytes())
    for split in {shard["split"] for shard in manifest["shards"]}:
        data = shardwright.open(corpus, split=split)
        for each in map(data.document, range(data.num_documents)):
            found[int(each.id.rpartition(":")[2])] = described(each.tokens.tolist(), each.__getattribute__)
    return found, manifest


def test_every_folder_of_that_version_is_covered():
    assert {path.name for path in GOLDEN.glob("prepare_*") if "7d61a1ba" in shards(path.name)[0]["writer"]} == {
        *DROPPED
    }


@pytest.mark.parametrize("case", DROPPED)
def test_the_same_tokens_and_positions(case, tmp_path):
    found, manifest = imported(case, tmp_path)
    expected = {row: document for row, document in upstream(case).items() if row not in DROPPED[case]}
    assert found == expected
    assert manifest["dropped"] == dict.fromkeys(DROPPED[case].values(), 1)
    masked = 0
    for tokens, spans in expected.values():
        answers = len(spans["chosen_spans"]) + len(spans["rejected_spans"])
        masked += len(tokens) - answers if answers else len(spans["loss_masking_spans"])
    assert manifest["masked_tokens"] == masked


def test_what_we_drop_held_only_markers_or_no_label():
    assert upstream("prepare_text")[3][0] == [50256, 50256]
    tokens, spans = upstream("prepare_conversation")[3]
    assert spans["loss_masking_spans"] == set(range(len(tokens)))


def test_no_marker_is_added_that_the_template_did_not_write(tmp_path):
    """Upstream would put its BOS, `<|im_start|>`, before these conversations."""
    template = shards("prepare_conversation")[0]["chat_template"].replace("<|im_start|>", "")
    found, _ = imported("prepare_conversation", tmp_path, template)
    assert found[1][0] == [id for id in upstream("prepare_conversation")[1][0] if id != 1]
