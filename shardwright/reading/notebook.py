"""Tables for notebooks. Only `_repr_html_` imports this, so a training job never does."""

from collections.abc import Iterable, Sequence
from html import escape


def html_table(caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [_row("th", header), *(_row("td", row) for row in rows)]
    # The classes keep MathJax from reading a name with dollar signs as a formula.
    opening = f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(caption)}</caption>'
    return f"{opening}{''.join(lines)}</table>"


def _row(tag: str, cells: Iterable[object]) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(_spelt(cell))}</{tag}>' for cell in cells)}</tr>"


def _spelt(cell: object) -> str:
    return f"{cell:,}" if isinstance(cell, int) else "" if cell is None else str(cell)
