"""Columns of plain text, one row a line, so that grep and awk can read them."""

from collections.abc import Iterable, Sequence
from unicodedata import combining, east_asian_width

from perdure.core.text import one_line

_CELL_CHARS = 256  # Enough for any id, which must be shown whole to be of use.


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[name.upper() for name in header], *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell + " " * (width - _width(cell)) for cell, width in zip(line, widths, strict=True)
        ).rstrip()
        for line in lines
    )


def _cell(value: object) -> str:
    return one_line("" if value is None else str(value), _CELL_CHARS) or "-"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)
