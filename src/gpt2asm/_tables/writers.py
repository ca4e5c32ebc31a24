"""Rows as a table, JSON Lines or CSV. Each format is a function from rows to pieces of text."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from gpt2asm._base.errors import Error
from gpt2asm._base.terminal import CONTROLS, one_line
from gpt2asm._tables.readers import Record, Row

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")  # with the full-width signs
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_BLOCK = 100  # rows of a table that are aligned together
_WIDEST = 60  # a longer cell overflows its column, and does not widen it


def json_lines(rows: Iterable[Row]) -> Iterator[str]:
    """One object on each line, with every control character escaped."""
    for row in rows:
        line = json.dumps(row, ensure_ascii=False, allow_nan=False)
        yield CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", line) + "\n"


def csv_lines(rows: Iterable[tuple[Record, Row]]) -> Iterator[str]:
    """CSV under the first row's names, in which no cell is a formula."""
    header: Row = {}
    for record, row in rows:
        if not header:
            header = row
            yield _csv_line(header)
        if extra := [name for name in row if name not in header]:
            cause = f"field {extra[0]!r} is not in the first row, which is CSV's header: use --format jsonl"
            raise record.source.error(record.line or 1, cause)
        yield _csv_line(row.get(name) for name in header)


def table(rows: Iterable[Row]) -> Iterator[str]:
    """Aligned columns, with a new header wherever the names change."""
    for names, alike in groupby(rows, tuple):
        header = [[one_line(name) for name in names]]
        widths = [0] * len(names)
        for block in _blocks(alike):
            numeric = [any(_is_number(row[name]) for row in block) for name in names]
            lines = header + [[_table_cell(value) for value in row.values()] for row in block]
            for column, cells in enumerate(zip(*lines, strict=True)):
                widths[column] = min(max(widths[column], *map(_width, cells)), _WIDEST)
            yield "".join("  ".join(map(_pad, line, widths, numeric)).rstrip() + "\n" for line in lines)
            header = []


def spell(value: object) -> str:
    """A cell as text: JSON, unless it is a string or is missing."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _csv_line(values: Iterable[object]) -> str:
    cells = (spell(value).replace("\0", r"\x00") for value in values)
    line = io.StringIO()
    csv.writer(line).writerow(
        f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell for cell in cells
    )
    return line.getvalue()


def _blocks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Group rows into blocks. The rows before an error or Ctrl-C are yielded before it is raised."""
    block: list[Row] = []
    stopped = None
    try:
        for row in rows:
            block.append(row)
            if len(block) == _BLOCK:
                yield block
                block = []
    except (Error, KeyboardInterrupt) as error:
        stopped = error
    if block:
        yield block
    if stopped:
        raise stopped


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _table_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if 1e-4 <= abs(value) < 1e9 else f"{value:.4g}"
    return "-" if value is None else one_line(spell(value))


def _width(cell: str) -> int:
    """The columns that a terminal gives to a cell."""
    if cell.isascii():
        return len(cell)
    from wcwidth import wcswidth  # It is slow to import, and most tables do not need it.

    return int(wcswidth(cell))


def _pad(cell: str, width: int, numeric: bool) -> str:
    padding = " " * (width - _width(cell))
    return padding + cell if numeric else cell + padding
