"""The cells of a CSV or TSV file, as spreadsheets and scripts save them."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice, tee

from gpt2asm._base.limits import LONGEST_TEXT
from gpt2asm._tables.source import Source

_SEPARATOR_HINT = re.compile(r'"?sep=([^"\n])"?[,;\s]*', re.IGNORECASE)
_SAMPLE = 200  # rows that show what a TSV file's quotes mean
_NO_SEPARATOR = "\ud800"  # the csv module needs one, and no source yields this character
_DOUBLED_QUOTE = re.compile(r'(?:^|\t)"[^"]*""')  # in a cell that opens with a quote


def read_cells(source: Source, kind: str, field: str, quotes: str | None) -> Iterator[tuple[int, list[str]]]:
    """Yield each row from the header on, with the number of its first line."""
    csv.field_size_limit(LONGEST_TEXT)
    lines, start, separators = source.lines(), 1, "\t,;|" if kind == "tsv" else ",;\t|"
    for header in lines:
        if hint := _SEPARATOR_HINT.fullmatch(header):
            separators = hint[1]
        elif header.strip(f'{separators}" \n'):
            break
        start += 1
    else:
        return
    separator = max(separators, key=lambda each: _fit(header, each, field))
    spaced = 0 < header.count(separator) == header.count(f"{separator} ")  # typed as "id, text"
    tabbed = separator == "\t"
    if len(separators) > 1 and _fit(header, separator, field)[1] == 1:  # one column, and no sep= line
        separator = _NO_SEPARATOR
    lines = chain([header], lines)

    if quotes is None and tabbed and not header.startswith('"'):
        for line in lines:  # until a cell opens with a quote, both readings agree
            cells = line.removesuffix("\n").split(separator)
            if any(cell.startswith('"') for cell in cells):
                lines, ahead = tee(chain([line], lines))
                quotes = _meaning_of_quotes(ahead, separator, header.count(separator))
                del ahead  # which would keep every later line in memory
                if quotes is None:
                    cause = "quotes may be part of the text or enclose it: pass --quotes text or --quotes csv"
                    raise source.error(start, cause)
                break
            yield start, cells
            start += 1

    reader = csv.reader(
        lines,
        delimiter=separator,
        quoting=csv.QUOTE_NONE if quotes == "text" else csv.QUOTE_MINIMAL,
        skipinitialspace=spaced and not tabbed,
        strict=True,
    )
    number = start
    try:
        for cells in reader:
            yield number, cells
            number = start + reader.line_num
    except csv.Error as error:
        cause = f"a quoted cell is not closed properly ({error}): if quotes are text, pass --quotes text"
        raise source.error(number, cause) from None


def _fit(header: str, separator: str, field: str) -> tuple[bool, int]:
    """Rank a separator: by whether it gives the column that is wanted, and then by how many it gives."""
    names = next(csv.reader([header], delimiter=separator, skipinitialspace=True))
    return field.strip().casefold() in (name.strip().casefold() for name in names), len(names)


def _meaning_of_quotes(lines: Iterator[str], separator: str, tabs_a_row: int) -> str | None:
    """Spreadsheets quote TSV cells as in CSV, and scripts do not. None if the lines fit both habits."""
    lines, again = tee(lines)
    reader = csv.reader(lines, delimiter=separator, strict=True)
    meaning, taken = None, 0
    try:
        for cells in islice(reader, _SAMPLE):
            row = list(islice(again, reader.line_num - taken))
            raw, taken = "".join(row), reader.line_num
            # Two stray quotes also seem to enclose tabs and newlines, but leave each line a whole row.
            encloses = any("\t" in cell or "\n" in cell for cell in cells if f'"{cell}"' in raw)
            ragged = any(line.strip() and line.count("\t") != tabs_a_row for line in row)
            if (encloses and ragged) or _DOUBLED_QUOTE.search(raw):
                meaning = "csv"
    except csv.Error:
        return "text"
    return meaning
