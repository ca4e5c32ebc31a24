"""Texts and their columns, one at a time, from plain text, JSON Lines, CSV and TSV."""

from __future__ import annotations

import json
import math
import reprlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gpt2asm._base.errors import FormatError, InputError
from gpt2asm._base.files import FailedDownload, failed_download
from gpt2asm._base.limits import LONGEST_TEXT
from gpt2asm._tables.delimited import read_cells
from gpt2asm._tables.hints import check_plain_text, hint, is_json_object
from gpt2asm._tables.source import Source

Row = dict[str, object]

_KINDS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "tsv"}


@dataclass(frozen=True)
class Layout:
    """How the user says that the input is laid out. None leaves a choice to the file."""

    kind: str | None = None
    field: str | None = None
    context_field: str | None = None
    quotes: str | None = None
    group_by: tuple[str, ...] = ()
    order_by: str | None = None


@dataclass(frozen=True)
class Record:
    """One text to score."""

    source: Source
    line: int | None  # where it starts; None if it is the whole of its source
    text: str
    columns: Row  # the user's own, which go through to the output
    field: str = "text"  # the column that holds the text
    context: str | None = None
    tabular: bool = False  # whether it is a row of a table or of JSON Lines
    group_by: tuple[str, ...] = ()  # the columns that say which text it is a part of
    order_by: str | None = None  # the column that gives its place in that text
    kind: str = "text"  # or lines, jsonl, json, csv, tsv or parquet
    raw: bytes = b""  # the row as its source spells it, with any line ending
    header: bytes = b""  # all that comes before the rows of a CSV or TSV file
    origin: tuple[Any, int] | None = None  # a Parquet row's RecordBatch, and its index there


class BadRow(NamedTuple):
    """A row that cannot be read. The rows after it still can."""

    error: FormatError


class _Fields(NamedTuple):
    """The columns that a layout names, as a file spells them."""

    text: str
    context: str | None
    group_by: tuple[str, ...]
    order_by: str | None


def read(source: Source, layout: Layout) -> Iterator[Record | BadRow]:
    """Return a source's records, lazily. Options that do not suit it are an error at once."""
    kind = layout.kind or _KINDS.get(Path(source.path).suffix.lower(), "text")
    if kind == "jsonl":
        return _json_lines(source, layout)
    if kind in ("csv", "tsv"):
        return _table(source, kind, layout)
    if layout.field is not None or layout.context_field is not None or layout.group_by:
        raise InputError(f"{source} is read as text, which has no fields: pass --input-format jsonl|csv|tsv")
    return _lines(source) if kind == "lines" else _whole(source, asked=layout.kind is not None)


def strictly(rows: Iterable[Record | BadRow]) -> Iterator[Record]:
    """The same records, with an error at the first bad row."""
    for row in rows:
        if isinstance(row, BadRow):
            raise row.error
        yield row


def _whole(source: Source, *, asked: bool) -> Iterator[Record]:
    lines, length = [], 0
    for line in source.lines():
        lines.append(line)
        if (length := length + len(line)) > LONGEST_TEXT:
            raise source.error(
                len(lines), f"the text is longer than {LONGEST_TEXT:,} characters: try --lines"
            )
    if not asked:
        check_plain_text(str(source), lines)
    yield Record(source, None, "".join(lines).rstrip("\n"), {})


def _lines(source: Source) -> Iterator[Record]:
    for number, line in enumerate(source.lines(), 1):
        text = line.removesuffix("\n")
        if number == 1 and is_json_object(text):
            hint(
                "the input looks like JSON Lines, and --lines scores its keys too: pass --input-format jsonl"
            )
        yield Record(source, number, text, {"text": text})


def _json_lines(source: Source, layout: Layout) -> Iterator[Record]:
    for number, line in enumerate(source.lines(), 1):
        if not line.strip():
            continue
        try:
            columns = json.loads(line, parse_float=_finite, parse_constant=_finite)
        except (ValueError, RecursionError) as error:
            _refuse_html(source, number, line)
            cause = (
                f"{error.msg}: column {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
            )
            raise source.error(number, f"expected one JSON object on each line ({cause})") from None
        if not isinstance(columns, dict):
            raise source.error(
                number, f"expected one JSON object on each line, found {reprlib.repr(columns)}"
            )
        yield _record(source, number, columns, _fields(source, number, columns, layout))


def _refuse_html(source: Source, line: int, start: str) -> None:
    """A failed download often leaves an error page in a file's place."""
    if failed_download(start) is FailedDownload.HTML:
        raise source.error(line, f"expected rows of data, found {FailedDownload.HTML.value}")


def _finite(spelling: str) -> float | None:
    """Read NaN and Infinity as missing values. Python writes them, though JSON has no such numbers."""
    return number if math.isfinite(number := float(spelling)) else None


def _table(source: Source, kind: str, layout: Layout) -> Iterator[Record]:
    rows = read_cells(source, kind, layout.field or "text", layout.quotes)
    if (header := next(rows, None)) is None:
        return
    names = _distinct(name.strip() for name in header[1])
    try:
        fields = _fields(source, header[0], names, layout)
    except FormatError as error:
        _refuse_html(source, header[0], names[0] if names else "")
        raise FormatError(f"{error}, or make the column names the first row") from None
    needed = 1 + max(names.index(name) for name in (fields.text, fields.context) if name is not None)
    for number, cells in rows:
        # With one column, a blank row is how a spreadsheet saves an empty text.
        if len(names) > 1 and not "".join(cells).strip():
            continue
        cells = cells or [""]
        if len(cells) < needed or "".join(cells[len(names) :]).strip():
            advice = ": put quotes around a text that holds the separator" if len(cells) > needed else ""
            raise source.error(number, f"found {len(cells)} cells, but the header has {len(names)}{advice}")
        columns: Row = dict.fromkeys(names, "")
        columns.update(zip(names, cells, strict=False))
        yield _record(source, number, columns, fields)


def _distinct(names: Iterable[str]) -> list[str]:
    """Number the repeats of a name: note, note.2, note.3."""
    repeats: dict[str, int] = {}
    for name in names:
        unused = name
        while unused in repeats:
            repeats[name] += 1
            unused = f"{name}.{repeats[name]}"
        repeats[unused] = 1
    return list(repeats)


def _fields(source: Source, line: int, names: Collection[str], layout: Layout) -> _Fields:
    def find(wanted: str, option: str) -> str:
        if wanted in names:
            return wanted
        alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
        if len(alike) != 1:
            found = reprlib.Repr()
            found.maxlist = 20
            raise source.error(line, f"no field {wanted!r} among {found.repr(list(names))}: pass {option}")
        return alike[0]

    return _Fields(
        find(layout.field or "text", "--field"),
        None if layout.context_field is None else find(layout.context_field, "--context-field"),
        tuple(find(name, "--group-by") for name in layout.group_by),
        None if layout.order_by is None else find(layout.order_by, "--order-by"),
    )


def _record(source: Source, line: int, columns: Row, fields: _Fields) -> Record:
    def string(name: str) -> str:
        if not isinstance(value := columns[name], str | None):
            raise source.error(line, f"field {name!r}: expected a string, found {reprlib.repr(value)}")
        return value or ""

    context = None if fields.context is None else string(fields.context)
    text = string(fields.text)
    return Record(source, line, text, columns, fields.text, context, True, fields.group_by, fields.order_by)
