"""datatrove's and OLMo's files, written here by hand, and the loss masks that both have."""

import csv
import gzip
import io
import random

import fsspec
import numpy as np
import pytest

import shardwright
from shardwright import tuning
from shardwright.errors import ConfigError, DataError
from tests import independent
from tests.cli.commands import as_json, call
from tests.mixtures import unique
from tests.project import TOKENIZER, contents, documents, encoded, ids, texts

FORMATS = ["datatrove", "olmo"]
TOKENS = [[5, 6, 7, 0], [8, 0], [], [9, 10, 11, 12, 0], [13, 0]]
LEARNT = [[0, 0, 1, 0], [0, 0], [], [0, 1, 0, 1, 1], [1, 0]]
IDS = ["a", 'b,"x"', "c", "é\nd", "e"]
MASKS = {"datatrove": "x.ds.loss", "olmo": "x.mask"}


def write(folder, format, dtype="uint16", tokens=TOKENS, learnt=LEARNT, name="x"):
    folder.mkdir(exist_ok=True)
    ends = np.cumsum([len(each) for each in tokens]).tolist()
    np.concatenate(tokens).astype(dtype).tofile(folder / f"{name}.{'ds' if format == 'datatrove' else 'npy'}")
    if format == "datatrove":
        np.array(ends, "<u8").tofile(folder / f"{name}.ds.index")
        (folder / f"{name}.ds.metadata").write_text(f"org/model|{np.dtype(dtype).itemsize}\n{ends[-1]}\n13.0 T")
    else:
        rows = [(a, b, IDS[n % 5], "s.jsonl", n + 1) for n, (a, b) in enumerate(zip([0, *ends], ends, strict=False))]
        csv.writer(text := io.StringIO()).writerows(rows)
        (folder / f"{name}.csv.gz").write_bytes(gzip.compress(text.getvalue().encode()))
    if learnt:
        np.concatenate(learnt).astype(bool).tofile(folder / MASKS[format].replace("x", name))
    return folder


def masks(path, **options):
    data, found = shardwright.open(path, **options), []
    for document in map(data.document, range(data.num_documents)):
        found.append(np.ones(len(document.tokens), int))
        for begin, end in document.loss_masking_spans:
            found[-1][begin:end] = 0
    return [each.tolist() for each in found]


def opened(project, *steps, **settings):
    return project.steps({"type": "open", "path": "old", **settings}, *steps)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_documents_and_masks_are_read_by_any_of_their_names(tmp_path, format, dtype):
    old = write(tmp_path / "old", format, dtype)
    for path in old, old / "x", old / "*", *old.iterdir():
        assert (documents(path), masks(path)) == (TOKENS, LEARNT)
    assert [each.tolist() for each in shardwright.open(old)] == TOKENS
    assert ids(old) == (IDS if format == "olmo" else [f"x/doc-{n}" for n in range(5)])
    facts = as_json("inspect", old, "--scan")
    assert (facts["format"], facts["dtype"], facts["errors"]) == (format, dtype, [])


@pytest.mark.parametrize("format", FORMATS)
def test_random_masks_survive_small_blocks_and_a_conversion(project, monkeypatch, format):
    for name, size in ("TOKEN_BLOCK", 7), ("COLUMN_BYTES", 64), ("LAZY_BATCH_TOKENS", 40):
        monkeypatch.setattr(tuning, name, size)
    rng = random.Random(0)
    tokens = [rng.choices(range(99), k=rng.randrange(20)) for _ in range(60)]
    learnt = [rng.choices([0, 1], rng.choice([[1, 1], [1, 0], [0, 1]]), k=len(each)) for each in tokens]
    learnt[:9] = [[1] * len(each) for each in tokens[:9]]
    old = write(project.root / "old", format, tokens=tokens, learnt=learnt)
    opened(project, {"type": "convert", "format": format}).run()
    new = project.build / "converted"
    assert (documents(new), masks(new), ids(new)) == (tokens, learnt, ids(old))
    assert (new / MASKS[format]).read_bytes() == (old / MASKS[format]).read_bytes()


@pytest.mark.parametrize("format", FORMATS)
def test_views_of_views_and_mixtures_keep_ids_and_masks(project, format):
    old = write(project.root / "old", format, "uint32")
    opened(
        project,
        {"type": "reindex", "name": "long", "drop_shorter_than": 3},
        {"type": "resegment", "name": "cut", "max_tokens": 2},
        {"type": "validate"},
        {"type": "read-dataset", "input": "long", "sequence_length": 8, "packing": "best-fit", "pad": 0},
        {"type": "resegment", "name": "windows", "input": "cut", "by": "window", "max_tokens": 3},
        vocab_size=20,
    ).run()
    cut = project.build / "cut"
    assert (documents(cut), masks(cut), ids(cut)) == (TOKENS[::3], LEARNT[::3], ids(old)[::3])
    assert masks(project.build / "windows") == [[0, 0, 1], [0], [0, 1, 0], [1, 1]]
    assert ids(project.build / "windows") == [f"x/doc-{n}" for n in range(4)]
    assert project.manifest("cut")["masked_tokens"] == 5
    assert as_json("inspect", project.build / "mixture", "--scan")["errors"] == []


@pytest.mark.parametrize("format", FORMATS)
def test_a_mask_that_masks_nothing_is_no_obstacle(project, format):
    write(project.root / "old", format, learnt=[[1] * 13])
    opened(project, {"type": "write-shard"}).run()
    assert project.manifest()["format"] == "megatron"


@pytest.mark.parametrize("format", FORMATS)
def test_any_truncation_is_refused(tmp_path, format):
    old = write(tmp_path, format)
    for file in [file for file in old.iterdir() if file.suffix != ".metadata"]:
        whole = file.read_bytes()
        # Half of OLMo's bytes are as many narrower tokens, and so few end markers do not tell.
        for size in {*range(len(whole))} - ({13} if file.suffix == ".npy" else set()):
            file.write_bytes(whole[:size])
            with pytest.raises(DataError):
                masks(old)
        file.write_bytes(whole)


def test_a_npy_without_its_table_is_bare_tokens_with_its_mask(tmp_path):
    write(tmp_path, "olmo", name="token_ids_part_0", learnt=None)
    np.concatenate(LEARNT).astype(bool).tofile(tmp_path / "labels_mask_part_0.npy")
    assert masks(tmp_path) == LEARNT
    (tmp_path / "token_ids_part_0.csv.gz").unlink()
    for path in tmp_path, tmp_path / "*.npy":
        assert masks(path, dtype="uint16") == [np.concatenate(LEARNT).tolist()]


def test_other_arrays_and_tables_are_passed_over_but_a_lost_partner_is_not(tmp_path):
    write(tmp_path, "datatrove")
    np.save(tmp_path / "scores.npy", np.zeros(3))
    (tmp_path / "scores.csv.gz").write_bytes(gzip.compress(b"text\nhello\n"))
    assert documents(tmp_path) == TOKENS
    for lost in "y.csv.gz", "y.npy":
        write(write(tmp_path / "old", "olmo"), "olmo", name="y", learnt=None)
        (tmp_path / "old" / lost).unlink()
        with pytest.raises(DataError, match=r"Put its \.csv\.gz beside it|has no data file y\.npy"):
            shardwright.open(tmp_path / "old")


@pytest.mark.parametrize("format", FORMATS)
def test_a_lost_partner_is_missed_in_a_folder_of_its_own_too(tmp_path, format):
    write(tmp_path / "a", format)
    for lost in range(2):
        files = sorted(write(tmp_path / "b", format, learnt=None).glob("x.[dnc]*"))
        files[lost].unlink()
        (tmp_path / "b/x.ds.metadata").unlink(missing_ok=True)
        with pytest.raises(DataError, match=r"b/x.*beside it"):
            shardwright.open(tmp_path)


def test_stray_files_are_neither_tokens_nor_errors(tmp_path):
    def bare(path):
        return [tokens.tolist() for tokens in shardwright.open(path, dtype="uint16")]

    table = gzip.compress(b"start,end\n0,4\n")
    old = write(tmp_path / "old", "olmo", learnt=None)
    for name in "stats.csv.gz", "notes.ds", "more.ds.index":
        (old / name).write_bytes(table)
    for path in old, old / "*":
        assert documents(path) == bare(path) == TOKENS
    (old / "x.csv.gz").write_bytes(table)
    for path in old, old / "x.npy":
        assert bare(path) == [np.concatenate(TOKENS).tolist()]


@pytest.mark.parametrize(("format", "suffix"), [("olmo", "npy"), ("datatrove", "ds")])
def test_a_megatron_folder_gives_no_copy_in_another_format_unless_that_is_named(tmp_path, format, suffix):
    independent.write_megatron(write(tmp_path, format) / "m", [[7, 8]])
    with pytest.warns(UserWarning, match=f"such as x.{suffix}, are left out"):
        assert documents(tmp_path) == [[7, 8]]
    assert documents([tmp_path, tmp_path / f"*.{suffix}"]) == [[7, 8], *TOKENS]


def test_a_folder_of_two_formats_is_reported(project):
    write(write(project.root / "old", "olmo"), "datatrove", name="y")
    assert "several formats, such as x.npy and y.ds" in opened(project, {"type": "validate"}).warnings()[0]


@pytest.mark.parametrize(("format", "dtype"), [("olmo", "uint16"), ("olmo", "uint32"), ("datatrove", "uint32")])
def test_half_a_file_is_not_read_as_narrower_tokens(tmp_path, format, dtype):
    tokens = [[*range(300 + n, 303 + n + n % 4), 0] for n in range(20)]
    write(tmp_path, format, dtype, tokens, learnt=None)
    (tmp_path / "x.ds.metadata").unlink(missing_ok=True)
    assert documents(tmp_path) == tokens
    file = tmp_path / ("x.npy" if format == "olmo" else "x.ds")
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(DataError, match="cut off half way"):
        shardwright.open(tmp_path)


@pytest.mark.parametrize("dtype", [bool, "int64"])
def test_a_mask_may_be_a_real_array(tmp_path, dtype):
    write(tmp_path, "olmo", name="input_ids", learnt=None)
    np.save(tmp_path / "label_mask.npy", np.concatenate(LEARNT).astype(dtype))
    assert masks(tmp_path) == LEARNT


@pytest.mark.parametrize("format", [*FORMATS, "fast-llm"])
def test_decode_keeps_masks_that_begin_in_a_later_shard(project, format):
    tokens = encoded(["the tide"])
    learnt = [[0] + [1] * (len(tokens[0]) - 1)]
    old = write(project.root / "old", "olmo" if format == "fast-llm" else format, tokens=tokens, learnt=None, name="a")
    write(old, "olmo" if format == "fast-llm" else format, tokens=tokens, learnt=learnt, name="b")
    if format == "fast-llm":
        call("convert", old.rename(project.root / "first"), old)
        for file in old / "manifest.json", *old.glob("*.yaml"):
            file.unlink()
    steps = {"type": "decode"}, {"type": "tokenize", "tokenizer": "tokenizer"}, {"type": "write-shard"}
    opened(project, *steps, tokenizer="tokenizer").run()
    assert (documents(project.corpus), masks(project.corpus)) == (tokens * 2, [[1] * len(tokens[0]), *learnt])


def test_the_named_tokenizer_is_reported(project):
    old = write(project.root / "old", "datatrove")
    assert "name the tokenizer 'org/model'" in opened(project, {"type": "validate"}).warnings()[0]
    call("init", old)
    assert "    tokenizer: org/model" in (old / "pipeline.yaml").read_text()


@pytest.mark.parametrize("format", FORMATS)
def test_shards_are_kept_and_every_one_has_a_mask(project, format):
    rows = [{"text": text, "hide": [[0, 2]] * (n == 5)} for n, text in enumerate(texts(12))]
    project.write("data/a.jsonl", rows)
    source = {"columns": {"text": "text", "loss_masking_spans": "hide"}, "span_end": "exclusive"}
    project.pipeline(source, format=format, documents_per_shard=4).run()
    assert documents(project.corpus) == encoded(texts(12))
    assert [0 in each for each in masks(project.corpus)] == [n == 5 for n in range(12)]
    mask = project.corpus / MASKS[format].replace("x", "corpus_00000")
    first = mask.stat().st_ctime_ns
    project.write("data/b.jsonl", rows[:2])
    assert project.run()[0].rows_read == 2
    assert mask.stat().st_ctime_ns == first
    assert contents(project.build) == project.clean_build()
    project.pipeline(source, format=format, documents_per_shard=4, drop_spans=True).run()
    assert not mask.exists()
    assert contents(project.build) == project.clean_build()


@pytest.mark.parametrize(
    ("format", "vocab_size", "dtype"),
    [("olmo", 256, "uint8"), ("olmo", 257, "uint16"), ("datatrove", 256, "uint16"), ("datatrove", 65537, "uint32")],
)
def test_the_dtype_goes_by_the_vocabulary(project, format, vocab_size, dtype):
    write(project.root / "old", "datatrove", "uint32")
    steps = [{"type": kind, "format": format} for kind in ("convert", "write-shard")]
    opened(project, *steps, vocab_size=vocab_size).run()
    assert project.manifest("converted")["dtype"] == project.manifest()["dtype"] == dtype


def test_what_the_real_readers_would_get_wrong_is_reported(project):
    project.write("data/a.jsonl", texts(30))
    project.pipeline(tokenize={"eos": False}, format="olmo", dtype="uint32", splits={"validation": 0.3})
    warnings = "\n".join(project.warnings())
    assert all(part in warnings for part in ("assume uint16", "lack the marker", "corpus_[0-9]*.npy"))
    assert project.pipeline(format="olmo").warnings() == []
    assert project.pipeline(format="datatrove").warnings() == []
    metadata = (project.corpus / "corpus_00000.ds.metadata").read_text().splitlines()
    assert metadata[:2] == [f"{TOKENIZER.name}|2", str(project.manifest()["tokens"])]


def test_documents_that_olmo_core_would_join_or_cut_are_counted(project):
    [[end]] = encoded([""])
    write(project.root / "old", "datatrove", tokens=[[], [5, end], [5], [end, 5], [end], [end, 5, end]], learnt=None)
    opened(project, {"type": "convert", "format": "olmo"}, tokenizer=str(TOKENIZER))
    [warning] = project.warnings()
    assert "4 of the first 6 lack the marker" in warning


@pytest.mark.parametrize("format", FORMATS)
def test_preference_pairs_are_refused(project, format):
    project.write("data/a.jsonl", [{"prompt": "a", "chosen": "b", "rejected": "c"}])
    project.pipeline({"columns": {role: role for role in ("prompt", "chosen", "rejected")}}, format=format)
    with pytest.raises(ConfigError, match=r"chosen_spans, rejected_spans, which .* drop_spans"):
        project.run()


@pytest.mark.parametrize("format", FORMATS)
def test_two_phases_give_each_document_once_with_its_mask(project, format):
    tokens = unique([4] * 20)
    write(project.root / "old", format, tokens=tokens, learnt=[[token % 3 for token in each] for each in tokens])
    phase = {"type": "read-dataset", "input": "old", "sequence_length": 4, "packing": "best-fit", "pad": 0}
    first = phase | {"name": "first", "token_budget": 32}
    opened(project, first, phase | {"name": "second", "token_budget": 48, "after": "first"}, name="old").run()
    samples = [sample for name in ("first", "second") for sample in shardwright.samples(project.build / name)]
    assert sorted(sample["input_ids"].tolist() for sample in samples) == tokens
    for sample in samples:
        assert sample["labels"][1:].tolist() == [token if token % 3 else -100 for token in sample["input_ids"][1:]]


@pytest.mark.parametrize("format", FORMATS)
def test_a_bucket(tmp_path, format):
    url = f"memory://bucket/{tmp_path.name}"
    for file in write(tmp_path, format).iterdir():
        fsspec.filesystem("memory").pipe(f"{url}/{file.name}", file.read_bytes())
    assert (documents(url), masks(url), ids(url)) == (TOKENS, LEARNT, ids(tmp_path))


@pytest.mark.parametrize("format", FORMATS)
def test_spans_that_overlap_or_touch_become_one(project, format):
    rows = [{"ids": list(range(8)), "hide": [[5, 6], [0, 2], [1, 3], [6, 8]]}]
    project.write("data/a.jsonl", rows)
    source = {"columns": {"tokens": "ids", "loss_masking_spans": "hide"}, "span_end": "exclusive"}
    steps = {"type": "write-shard"}, {"type": "convert", "format": format}
    project.steps({"type": "source", "path": "data", "vocab_size": 9, **source}, *steps).run()
    assert masks(project.build / "converted") == [[0, 0, 0, 1, 1, 0, 0, 0]]
    assert as_json("inspect", project.build / "converted", "--scan")["errors"] == []
