"""The table of formats says what the registry does."""

import re
from pathlib import Path

import pytest

from shardwright.formats import registry
from tests.independent import KINDS

SPANS = {(): "no", KINDS[:1]: "loss masks", KINDS: "loss masks, preference pairs"}


@pytest.mark.parametrize("page", ["README.md", "docs/formats.md"])
def test_it_has_a_true_row_for_each_format(page):
    table = re.search(r"^\| Format \| Files .*?\n\n", (Path(__file__).parents[2] / page).read_text(), re.M | re.S)[0]
    head, _, *lines = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.strip().splitlines())
    rows = {line[0].strip("`"): dict(zip(head, line, strict=True)) for line in lines}
    assert sorted(rows) == sorted(format.name for format in registry.every_format())
    for format in registry.every_format():
        row = rows[format.name]
        facts = {
            "Read": True,
            "Written": bool(format.dtypes),
            "Documents": format.marks_documents,
            "Several sequences in one": format.holds_sequences,
        }
        assert {key: {"yes": True, "no": False}[row[key].split(",")[0]] for key in facts} == facts, format
        assert row["Spans"] == SPANS[tuple(format.span_kinds)], format
        assert all(
            f"`{suffix}`" in "".join(row.values()) for suffix in (format.data_suffix, format.index_suffix) if suffix
        )
