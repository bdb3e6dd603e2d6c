"""What datatrove writes is read here, and what is written here is read by datatrove, OLMo-core and Megatron."""

import humanize
import numpy as np
import pytest
from datatrove.data import Document
from datatrove.pipeline.tokens.merger import DocumentTokenizerMerger
from datatrove.pipeline.tokens.tokenizer import DocumentTokenizer, TokenizedFile
from datatrove.utils.dataset import DatatroveFolderDataset
from megatron.core.datasets.indexed_dataset import IndexedDataset
from olmo_core.data import NumpyFSLDatasetConfig, NumpyPaddedFSLDatasetConfig, TokenizerConfig
from olmo_core.data.utils import iter_document_indices

import shardwright
from shardwright.errors import DataError
from shardwright.formats.datatrove import DATATROVE
from tests.formats.test_masked_formats import masks
from tests.project import TOKENIZER, documents, encoded, ids, reference, texts

TEXTS = [f"{text} and so on" for text in texts(30)]
END = reference().token_to_id("<|endoftext|>")


def tokenize_with_datatrove(folder, ranges):
    step = DocumentTokenizer(
        str(folder),
        tokenizer_name_or_path=str(TOKENIZER / "tokenizer.json"),
        eos_token="<|endoftext|>",
        save_loss_metadata=True,
        shuffle_documents=False,
    )
    step.run(Document(text, str(n), metadata={"no_loss_ranges": ranges(n)}) for n, text in enumerate(TEXTS))


def wanted_masks(hidden):
    """Every third document has the tokens that lie wholly in its first characters masked."""
    offsets = [reference().encode(text, add_special_tokens=False).offsets for text in TEXTS]
    return [[int(n % 3 > 0 or end > hidden) for _, end in own] + [1] for n, own in enumerate(offsets)]


def test_what_datatrove_tokenized_and_merged(tmp_path):
    tokenize_with_datatrove(tmp_path / "old", lambda n: [] if n % 3 else [(0, 4)])
    assert (documents(tmp_path / "old"), masks(tmp_path / "old")) == (encoded(TEXTS), wanted_masks(4))
    merged = tmp_path / "merged"
    DocumentTokenizerMerger(str(tmp_path / "old"), str(merged), "all", 300, save_loss_metadata=True).run(None)
    assert len(list(merged.glob("*.ds"))) > 1
    found = sorted(zip(documents(merged), masks(merged), strict=True))
    assert found == sorted(zip(encoded(TEXTS), wanted_masks(4), strict=True))


def test_datatrove_cuts_a_masked_end_from_both_the_tokens_and_the_mask(tmp_path):
    tokenize_with_datatrove(tmp_path, lambda n: [(2, len(TEXTS[n]))] if n == 7 else [(0, 1)] * (n % 3 == 0))
    tokens, learnt = encoded(TEXTS), wanted_masks(1)
    tokens[7], learnt[7] = tokens[7][:2], learnt[7][:2]
    assert (documents(tmp_path), masks(tmp_path)) == (tokens, learnt)


def test_a_mask_that_lacks_a_document_is_refused(tmp_path):
    file = TokenizedFile(str(tmp_path), "x.ds", save_loss_metadata=True)
    file.write([1, 2], None)
    file.write([3, 4], np.array([0, 1]))
    file.close()
    with pytest.raises(DataError, match="has 2 bytes, not one for each of the 4 tokens"):
        shardwright.open(tmp_path)


def test_megatron_reads_wide_tokens_through_an_index_over_the_same_file(project):
    wanted = [[70_000, 1, 2], [128_255], [3, 99_999]]
    file = TokenizedFile(str(project.root / "old"), "x.ds", token_size=4, save_final_metadata=True)
    for tokens in wanted:
        file.write(tokens, None)
    file.close()
    project.steps({"type": "open", "path": "old"}, {"type": "resegment", "name": "view", "by": "document"}).run()
    assert (project.build / "view/x.bin").samefile(project.root / "old/x.ds")
    theirs = IndexedDataset(str(project.build / "view/x"))
    assert [theirs[n].tolist() for n in range(len(theirs))] == wanted


def build(project, format, **settings):
    rows = [{"text": t, "id": f'"{n}",\n', "hide": [[0, 1]] * (n % 3 == 0)} for n, t in enumerate(TEXTS)]
    project.write("data/a.jsonl", rows)
    source = {"columns": {"text": "text", "id": "id", "loss_masking_spans": "hide"}, "span_end": "exclusive"}
    project.pipeline(source, format=format, **settings).run()


@pytest.mark.parametrize("width", [2, 4])
def test_datatrove_reads_ours_and_would_write_the_same(project, width):
    build(project, "datatrove", dtype=f"uint{8 * width}")
    file = TokenizedFile(str(project.root / "theirs"), "corpus_00000.ds", True, True, None, TOKENIZER.name, True, width)
    for tokens, mask in zip(encoded(TEXTS), wanted_masks(1), strict=True):
        file.write(tokens, np.array(mask))
    file.close()
    theirs = {path.name: path.read_bytes() for path in (project.root / "theirs").iterdir()}
    assert {path.name: path.read_bytes() for path in project.corpus.glob("corpus*")} == theirs
    data = DatatroveFolderDataset(str(project.corpus), 15, token_size=width, return_positions=True)
    stream, first = np.concatenate(encoded(TEXTS)), len(encoded(TEXTS)[0])
    assert [data[n]["input_ids"].tolist() for n in range(len(data))] == stream[: len(stream) // 16 * 16].reshape(
        -1, 16
    ).tolist()
    positions = DatatroveFolderDataset(str(project.corpus), first, token_size=width, return_positions=True)[0]
    assert positions["positions"].tolist() == [*range(first), 0]


@pytest.mark.parametrize("tokens", [0, 7, 42, 999, 1000, 12_345, 999_949, 1_234_567, 15 * 10**12])
def test_the_rounded_count_is_datatroves(tokens):
    assert DATATROVE.metadata("t", "uint16", tokens).decode().split("\n")[2] == humanize.metric(tokens, unit="T")


def test_olmo_core_reads_ours(project):
    build(project, "olmo", documents_per_shard=16)
    tokens, learnt = encoded(TEXTS), wanted_masks(1)
    settings = {
        "paths": [f"{project.corpus}/*.npy"],
        "label_mask_paths": [f"{project.corpus}/*.mask"],
        "expand_glob": True,
        "tokenizer": TokenizerConfig(vocab_size=reference().get_vocab_size(), eos_token_id=END, pad_token_id=END),
        "work_dir": str(project.root / "work"),
    }
    padded = NumpyPaddedFSLDatasetConfig(sequence_length=256, **settings).build()
    padded.prepare()
    assert len(padded) == len(tokens)
    for n, own in enumerate(tokens):
        assert padded[n]["input_ids"].tolist() == own + [END] * (256 - len(own))
        assert padded[n]["label_mask"].tolist() == learnt[n] + [0] * (256 - len(own))
    window = NumpyFSLDatasetConfig(sequence_length=128, **settings).build()[0]
    assert window["input_ids"].tolist() == np.concatenate(tokens)[:128].tolist()
    assert window["label_mask"].tolist() == np.concatenate(learnt)[:128].tolist()
    from_table = iter_document_indices(project.corpus / "corpus_00001.npy", use_array_if_local=False, dtype=np.uint16)
    assert [end - start for start, end in from_table] == list(map(len, tokens[16:]))
    assert ids(project.corpus)[3] == '"3",\n'
