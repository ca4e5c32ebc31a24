"""The options that say where a command's texts are and how they are laid out, and the records they give."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from stat import S_ISREG
from typing import TYPE_CHECKING, TypeVar

from gpt2asm._base.errors import InputError

if TYPE_CHECKING:
    from gpt2asm._tables.readers import BadRow, Layout, Record

_T = TypeVar("_T")


@dataclass(frozen=True)
class Inputs:
    """What a command reads."""

    files: list[Iterator[Record | BadRow]]  # Each opens its file when its first row is asked for.
    paths: list[str]  # with folders expanded, "-" for standard input, and none for --text

    def share_done(self) -> float | None:
        """The share of the files' stored bytes that has been read, or None if their size is unknown."""
        return None


def add_input_options(parser: argparse.ArgumentParser) -> None:
    """Add the files, and the options that say how to read them."""
    texts = parser.add_mutually_exclusive_group()
    texts.add_argument("files", nargs="*", default=[], metavar="FILE", help="(default or -: standard input)")
    texts.add_argument("--text", action="append", help="score this text; may be repeated")

    reading = parser.add_argument_group("input")
    kind = reading.add_mutually_exclusive_group()
    kind.add_argument(
        "--input-format",
        choices=["text", "lines", "jsonl", "csv", "tsv"],
        help="(default: by the file's extension, or else text)",
    )
    kind.add_argument(
        "--lines", action="store_const", const="lines", dest="input_format", help="each line is a text"
    )
    reading.add_argument("--field", metavar="NAME", help="the column or key of the text (default: text)")
    reading.add_argument(
        "--encoding", type=encoding, default="utf-8", metavar="NAME", help="(default: utf-8)"
    )
    reading.add_argument(
        "--quotes", choices=["csv", "text"], help="whether a table's quotes enclose cells, or are plain text"
    )


def encoding(name: str) -> str:
    """Check the value of --encoding."""
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise argparse.ArgumentTypeError(f"unknown text encoding {name!r}") from None
    return name


def open_inputs(options: argparse.Namespace, layout: Layout) -> Inputs:
    """The records of each file, lazily. A file that is missing, or is also the output, is an error now."""
    from gpt2asm._base.files import file_errors
    from gpt2asm._tables.readers import Layout, Record, read
    from gpt2asm._tables.source import STANDARD_INPUT, Source

    if options.text:
        if layout not in (Layout(), Layout("text"), Layout("lines")):
            raise InputError("--text is plain text, which has no fields: put a table in a file")
        texts = options.text
        if layout.kind == "lines":
            texts = [line for text in texts for line in text.removesuffix("\n").split("\n")]
        return Inputs([(Record(Source("--text"), None, text, {"text": text}) for text in texts)], [])

    paths = options.files or [STANDARD_INPUT]
    if not options.files and sys.stdin and sys.stdin.isatty():
        raise InputError("nothing to score: pass a FILE or --text, or - to type the text")
    for path in paths:
        if path != STANDARD_INPUT:
            with file_errors(Path(path)):
                Path(path).stat()
        if _is_output(path, options.output):
            raise InputError(f"{Source(path)} is also the output: write to another file")
    return Inputs([read(Source(path, options.encoding), layout) for path in paths], paths)


def may_pause(options: argparse.Namespace) -> bool:
    """Whether any input is a pipe or a terminal, whose next row may be long in coming."""
    for path in [] if options.text else options.files or ["-"]:
        with suppress(OSError, AttributeError):  # a stream that is not a file
            if not S_ISREG(_status(path).st_mode):
                return True
    return False


def primed(items: Iterator[_T]) -> Iterator[_T]:
    """The same items, of which the first is computed now, so that a failure at the start comes early."""
    return chain(list(islice(items, 1)), items)


def _status(path: str) -> os.stat_result:
    return os.fstat(sys.stdin.fileno()) if path == "-" else Path(path).stat()


def _is_output(path: str, output: Path | None) -> bool:
    with suppress(OSError, AttributeError):  # no such file yet, or a stream that is not a file
        read = _status(path)
        written = output.stat() if output else os.fstat(sys.stdout.fileno())
        return read.st_size > 0 and os.path.samestat(read, written)
    return False
