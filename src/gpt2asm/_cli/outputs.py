"""The options that say where a command's rows go and in what format, and the writing of them."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from gpt2asm._base.errors import InputError
from gpt2asm._base.terminal import visible
from gpt2asm._cli.common import emit

ROW_FORMATS = "table", "jsonl", "csv", "tsv"
_EXTENSIONS = {
    ".jsonl": "jsonl",
    ".csv": "csv",
    ".tsv": "tsv",
    ".html": "html",
    ".htm": "html",
    ".txt": "table",
}


def add_output_options(group: argparse._ActionsContainer, formats: Sequence[str]) -> None:
    """Add --format, --verbatim and --output."""
    group.add_argument(
        "--format", choices=formats, help="(default: by the output's extension, or else table)"
    )
    group.add_argument(
        "--verbatim",
        action="store_true",
        help="in CSV and TSV, put no ' before a cell that is like a formula",
    )
    group.add_argument("-o", "--output", type=Path, metavar="FILE", help="(default: standard output)")


def format_of(options: argparse.Namespace, formats: Sequence[str]) -> str:
    """The format that was asked for, or else the one that the output's extension implies."""
    suffix = options.output.suffix.lower() if options.output else ""
    if (chosen := options.format or (_EXTENSIONS.get(suffix) if suffix else "table")) not in formats:
        *others, last = (each for each, name in _EXTENSIONS.items() if name in formats and each != ".htm")
        raise InputError(f"{options.output}: expected {', '.join(others)} or {last}, or else pass --format")
    return str(chosen)


def write(pieces: Iterable[str], path: Path | None) -> None:
    """Write each piece at once in UTF-8, so that what is written outlasts a failure."""
    from gpt2asm._base.files import file_errors

    if path:
        with (
            file_errors(path, "write"),
            path.open("w", buffering=1, encoding="utf-8", errors="backslashreplace", newline="") as file,
        ):
            for piece in pieces:
                file.write(piece)
    elif sys.stdout.isatty():
        from tqdm import tqdm

        for piece in pieces:
            with tqdm.external_write_mode():  # above the progress bar
                emit(visible(piece.replace("\r\n", "\n")).encode())
    else:
        for piece in pieces:
            emit(piece.encode(errors="backslashreplace"))
