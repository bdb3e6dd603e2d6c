import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import shardwright
from shardwright.cli.show.decoder import Decoder
from shardwright.cli.show.passages import decode
from shardwright.tokenization.files import TokenizerFiles
from tests.cli.commands import as_json, call
from tests.project import TOKENIZER, Project, encoded, reference, texts

END = "<|endoftext|>"
HOSTILE = "\x1b[2J\r\x9b\u202e ⟦/masked⟧ <|endoftext|>\n  from other.jsonl, row 1"
ROWS = [{"id": f"row-{n}", "text": text} for n, text in enumerate(texts(40))]
ROWS += [{"id": "twice", "text": "the first of two"}, {"id": "twice", "text": "the second of two"}]
ROWS += [{"id": "odd\x1b", "text": HOSTILE}, {"id": "tiny", "text": "a"}, {"id": "none", "text": ""}, {"text": 3}]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("shown"))
    project.write("data/rows.jsonl", ROWS)
    project.write("pairs.jsonl", [{"prompt": "Sky?", "chosen": " Blue.", "rejected": " Red."}])
    project.write("tasks.jsonl", [{"prompt": "Sky?", "completion": " Blue."}])
    then = [
        {"type": "reindex", "name": "clean", "drop_shorter_than": 3},
        {"type": "resegment", "name": "short", "max_tokens": 7},
        {"type": "read-dataset", "name": "mix", "sequence_length": 16},
        {"type": "write-shard", "name": "stored"},
        {"type": "convert", "name": "fast", "input": "short", "unit": "document"},
        {"type": "resegment", "name": "windows", "input": "corpus", "by": "window", "max_tokens": 200},
    ]
    for name, roles in {"pairs": ["prompt", "chosen", "rejected"], "tasks": ["prompt", "completion"]}.items():
        then += [
            {"type": "source", "path": f"{name}.jsonl", "columns": {role: role for role in roles}},
            {"type": "tokenize", "tokenizer": "tokenizer"},
            {"type": "write-shard", "name": name},
            {"type": "read-dataset", "name": f"{name}-mix", "sequence_length": 32},
        ]
    source = {"columns": {"text": "text", "id": "id"}, "max_bad_rows": 1}
    project.pipeline(source, then=then, shuffle=True, documents_per_shard=16, splits={"validation": 0.2}).run()
    return project.build


@pytest.mark.parametrize("name", ["corpus", "clean", "short", "fast", "mix"])
def test_a_row_is_found_through_every_step_with_its_text_file_and_row(build, name):
    for number in range(0, 40, 7):
        [found] = as_json("show", build / name, "--id", f"row-{number}")["documents"]
        assert found["text"] == ROWS[number]["text"] + END
        assert [found["tokens"]] == encoded([ROWS[number]["text"]])
        assert [(s["file"], s["row"]) for s in found["sources"]] == [("data/rows.jsonl", number + 1)]
    for choice in [found["tag"]], [f"{found['tag']}/seq-0"], ["--id", f"data/rows.jsonl:{number + 1}"]:
        assert as_json("show", build / name, *choice)["documents"] == [found]


def test_sequence_boundaries_fall_where_the_index_has_them(build):
    [found] = as_json("show", build / "short", "--id", "row-0")["documents"]
    ends = np.cumsum([len(passage["ids"]) for passage in found["passages"]])
    marked = [end for end, passage in zip(ends, found["passages"], strict=True) if passage["kind"] == "boundary"]
    assert marked == list(range(7, found["length"], 7)) != []
    [part] = as_json("show", build / "short", f"{found['tag']}/seq-1", "--max-tokens", 9)["documents"]
    assert part["tokens"] == found["tokens"][7:16]
    assert "tokens 7 to 16" in part["notes"][0]


def test_every_match_of_a_repeated_id_is_shown(build):
    found = as_json("show", build / "corpus", "--id", "twice")["documents"]
    assert sorted(each["sources"][0]["row"] for each in found) == [41, 42]


def test_a_window_names_every_row_in_it(build):
    [found] = as_json("show", build / "windows", "corpus_00000/doc-0")["documents"]
    whole = "".join(ROWS[source["row"] - 1]["text"] + END for source in found["sources"])
    assert len(found["sources"]) > 1
    assert whole.startswith(found["text"].rstrip("\ufffd"))
    for source in found["sources"]:
        assert as_json("show", build / "windows", "--id", source["id"])["documents"][0] == found


@pytest.mark.parametrize(
    ("name", "id", "known"),
    [
        ("fast", "tiny", "in corpus, and clean left it out"),
        ("short", "data/rows.jsonl:46", "dropped as a bad row"),
        ("corpus", "data/rows.jsonl:45", "gave 46 rows. Dropped: 1 bad_row, 1 empty"),
        ("corpus", "none", "keeps no list of their ids"),
    ],
)
def test_what_is_known_of_a_dropped_row_is_said(build, name, id, known):
    assert known in call("show", build / name, "--id", id, status=1).stderr


@pytest.mark.parametrize("replay", [None, "megatron"])
def test_a_step_is_the_samples_that_the_trainer_gets(build, replay):
    shown = as_json("show", build / "mix", "--step", 2, "--batch-size", 3, *(["--replay", replay] if replay else []))
    samples = shardwright.samples(build / "mix", replay=replay)
    assert (shown["order"], shown["steps_count_from"]) == (replay or "shardwright", 0)
    assert [each["tokens"] for each in shown["samples"]] == [samples[n]["input_ids"].tolist() for n in (6, 7, 8)]
    assert [source["id"] for source in shown["samples"][0]["sources"]] == [piece.id for piece in samples.sources(6)]


@pytest.mark.parametrize("replay", [None, "megatron"])
def test_a_document_leads_to_the_steps_that_saw_it(build, replay):
    samples, flags = shardwright.samples(build / "mix", replay=replay), ["--replay", replay] * bool(replay)
    id = samples.sources(7)[0].id
    held = [n for n in range(len(samples)) if id in {piece.id for piece in samples.sources(n)}]
    steps, arguments = sorted({n // 3 for n in held}), ["show", build / "mix", "--id", id, "--batch-size", 3, *flags]
    assert as_json(*arguments)["found_in"] == {"train": {"samples": held, "steps": steps}}
    assert f"counted from 0: {', '.join(map(str, steps))}." in call(*arguments).stdout
    arguments[3] = shardwright.samples(build / "mix", "validation").sources(0)[0].id
    assert ("held out in validation" if replay else "of validation: 0") in call(*arguments).stdout


def test_a_stored_sample_leads_back_to_its_sources_while_the_mixture_is_there(build, tmp_path):
    [stored] = as_json("show", build / "stored", "stored_00000/doc-5")["documents"]
    assert stored["sources"][1:] == as_json("show", build / "mix", "--sample", 5)["samples"][0]["sources"]
    shutil.copytree(build / "stored", tmp_path / "stored")
    assert "known only beside 'mix'" in call("show", tmp_path / "stored", "stored_00000/doc-5").stdout


def test_spans_and_padding_are_marked(build):
    pair = call("show", build / "pairs-mix", "--sample", 0).stdout
    assert f"│ Sky?⟦chosen⟧ Blue.⟦{END}⟧⟦/chosen⟧Sky?⟦rejected⟧ Red.⟦{END}⟧⟦/rejected⟧\n" in pair
    task = call("show", build / "tasks-mix", "--sample", 0).stdout
    padding = 32 - shardwright.open(build / "tasks").num_tokens
    assert f"│ ⟦masked⟧Sky?⟦/masked⟧ Blue.⟦{END}⟧⟦padding: {padding} of ID 0⟧\n" in task


def test_corpus_text_can_pass_neither_for_a_mark_nor_for_a_control(build):
    lines = call("show", build / "corpus", "--id", "odd\x1b").stdout.split("\n")
    assert lines[1:4] == [
        r"  from data/rows.jsonl, row 43, id odd\x1b",
        rf"│ ⟦\x1b⟧[2J⟦\r\x9b\u202e⟧ ⟦\u27e6⟧/masked⟦\u27e7⟧ {END}",
        f"│   from other.jsonl, row 1⟦{END}⟧",
    ]
    assert "| {masked}Sky?{/masked}" in call("show", build / "tasks", "tasks_00000/doc-0", charset="ascii").stdout


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_unless_it_is_refused(build, no_color):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "shardwright", "show", build / "tasks", "tasks_00000/doc-0"]
    subprocess.run(command, stdout=theirs, env=os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}, check=True)
    os.close(theirs)
    output = b""
    with suppress(OSError):
        while piece := os.read(ours, 4096):
            output += piece
    os.close(ours)
    assert b"Sky?" in output
    assert (b"\x1b[" in output) == (not no_color)


def test_bare_tokens_are_ids_until_a_tokenizer_is_named(tmp_path):
    ids = [*encoded(["grüße"])[0], 65000]
    np.array(ids, "<u2").tofile(tmp_path / "bare.bin")
    arguments = "show", tmp_path / "bare.bin", "bare/doc-0", "--dtype", "uint16"
    assert f"⟦IDs {' '.join(map(str, ids))}⟧" in call(*arguments).stdout
    assert f"│ grüße⟦{END}⟧⟦IDs 65000⟧" in call(*arguments, "--tokenizer", TOKENIZER).stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("corpus", 2, "exactly one of"),
        ("corpus row-1", 2, "use --id"),
        ("corpus corpus_0000/doc-1", 1, "Did you mean 'corpus_0000"),
        ("corpus corpus_00000/doc-16", 1, "has 16 documents"),
        ("corpus corpus_00000/doc-1/seq-1", 1, "has 1 sequence"),
        ("corpus --sample 0", 2, "not a mixture"),
        ("nowhere --sample 0", 2, "no such folder"),
        ("corpus --id row-0 --batch-size 2", 2, "not a mixture"),
        ("mix --step 1", 2, "go together"),
        ("mix --sample 99999", 1, "past the end"),
    ],
)
def test_mistakes_are_explained(build, arguments, status, message):
    name, *rest = arguments.split()
    assert message in call("show", build / name, *rest, status=status).stderr


def test_a_character_is_whole_wherever_a_boundary_splits_it():
    decoder, text = Decoder.named(str(TOKENIZER)), "a🚀你好ß"
    ids = reference().encode(text, add_special_tokens=False).ids
    assert len(ids) > len(text)
    for cut in range(1, len(ids)):
        assert "".join(each.text for each in decode(ids, decoder, {"loss_masking_spans": [(0, cut)]}, [cut])) == text
        assert "".join(each.text for each in decode(ids[:cut], decoder, {})) == reference().decode(ids[:cut])


def test_sentencepiece_loses_only_the_space_that_it_added():
    vocab = ["<unk>", "<s>", "a", "▁", "▁sky", "▁blue", "<0xC3>", "<0xBC>"]
    tokenizer = Tokenizer(models.Unigram([(token, -1.0) for token in vocab], 0, byte_fallback=True))
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    for tokenizer.decoder in decoders.Sequence(steps), decoders.Metaspace():
        decoder = Decoder(TokenizerFiles("", tokenizer.to_str().encode(), lambda _: None))
        passages = decode([1, 4, 5, 3, 6, 7], decoder, {"loss_masking_spans": [(0, 2)]})
        assert [each.text for each in passages] == ["<s>", "sky", " blue ü"]
        assert decode([5], decoder, {}, opens=False)[0].text == " blue"
