"""Score texts: their log-probability and perplexity, or the surprisal of each word or token."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from gpt2asm._base.errors import InputError
from gpt2asm._base.terminal import visible
from gpt2asm._cli.common import add_model_options, emit, load_model, note_speed

if TYPE_CHECKING:
    from gpt2asm._tables.readers import Record
    from gpt2asm._tables.results import Result

_FORMATS = {".txt": "table", ".jsonl": "jsonl", ".csv": "csv", ".html": "html", ".htm": "html", "": "table"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
        "--encoding", type=_encoding, default="utf-8", metavar="NAME", help="(default: utf-8)"
    )
    reading.add_argument(
        "--quotes", choices=["csv", "text"], help="whether a table's quotes enclose cells, or are plain text"
    )

    scoring = parser.add_argument_group("scoring")
    context = scoring.add_mutually_exclusive_group()
    context.add_argument("--context", metavar="TEXT", help="comes before each text, and is not scored")
    context.add_argument("--context-field", metavar="NAME", help="the column or key of each text's context")
    scoring.add_argument(
        "--bos",
        action=argparse.BooleanOptionalAction,
        help="put end-of-text first (default: unless there is a context)",
    )
    scoring.add_argument("--eos", action="store_true", help="also score a closing end-of-text")
    scoring.add_argument(
        "--stride",
        type=int,
        metavar="N",
        help="tokens between a long text's windows (default: half a window)",
    )

    writing = parser.add_argument_group("output")
    writing.add_argument(
        "--by", choices=["text", "word", "token"], default="text", help="what has a row (default: text)"
    )
    writing.add_argument(
        "--format",
        choices=["table", "jsonl", "csv", "html"],
        help="(default: by the output's extension, or else table)",
    )
    writing.add_argument("-o", "--output", type=Path, metavar="FILE", help="(default: standard output)")
    add_model_options(parser)


def run(options: argparse.Namespace) -> None:
    from gpt2asm._base.arguments import integer
    from gpt2asm._base.progress import progress_bar
    from gpt2asm._tables.results import score_records

    options.format = options.format or _format_of(options.output)
    records = _records(options)
    first = list(islice(records, 1))  # a wrong field is reported before a model is fetched
    tokens = 0

    def counted(results: Iterable[Result], advance: Callable[[], object]) -> Iterator[Result]:
        nonlocal tokens
        for result in results:
            tokens += len(result.score.tokens)
            advance()
            yield result

    with load_model(options) as model:
        model.encode("")  # which says if there is no tokenizer
        if options.stride is not None:
            integer("--stride", options.stride, 1, model.config.context_length)
        began = time.perf_counter()
        settings = {name: getattr(options, name) for name in ("context", "bos", "eos", "stride")}
        results = score_records(model, chain(first, records), **settings)
        with progress_bar("scoring", 0, " texts") as advance:
            ready = list(islice(results, 1))  # a run that fails at once leaves an older output alone
            with _output(options.output) as write:
                for piece in _formatted(counted(chain(ready, results), advance), options):
                    write(piece)
        note_speed(tokens, time.perf_counter() - began)


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise argparse.ArgumentTypeError(f"unknown text encoding {name!r}") from None
    return name


def _format_of(output: Path | None) -> str:
    if (suffix := output.suffix.lower() if output else "") not in _FORMATS:
        raise InputError(f"{output}: expected .jsonl, .csv, .html or .txt, or else pass --format")
    return _FORMATS[suffix]


def _records(options: argparse.Namespace) -> Iterator[Record]:
    from gpt2asm._base.files import file_errors
    from gpt2asm._tables.readers import Layout, Record, read
    from gpt2asm._tables.source import STANDARD_INPUT, Source

    layout = Layout(options.input_format, options.field, options.context_field, options.quotes)
    if options.text:
        if layout not in (Layout(), Layout("text"), Layout("lines")):
            raise InputError("--text is plain text, which has no fields: put a table in a file")
        texts = options.text
        if layout.kind == "lines":
            texts = [line for text in texts for line in text.removesuffix("\n").split("\n")]
        return (Record(Source("--text"), None, text, {"text": text}) for text in texts)

    paths = options.files or [STANDARD_INPUT]
    if not options.files and sys.stdin and sys.stdin.isatty():
        raise InputError("nothing to score: pass a FILE or --text, or - to type the text")
    for path in paths:
        if path != STANDARD_INPUT:
            with file_errors(Path(path)):
                Path(path).stat()
        if _is_output(path, options.output):
            raise InputError(f"{Source(path)} is also the output: write to another file")
    return chain.from_iterable([read(Source(path, options.encoding), layout) for path in paths])


def _is_output(path: str, output: Path | None) -> bool:
    with suppress(OSError, AttributeError):  # no such file yet, or a stream that is not a file
        read = os.fstat(sys.stdin.fileno()) if path == "-" else Path(path).stat()
        written = output.stat() if output else os.fstat(sys.stdout.fileno())
        return read.st_size > 0 and os.path.samestat(read, written)
    return False


def _formatted(results: Iterable[Result], options: argparse.Namespace) -> Iterator[str]:
    from gpt2asm._tables import page, writers

    if options.format == "html":
        return page.page(results, options.by, options.model, options.context)
    several = len(options.files) > 1
    rows = (
        (result.record, row)
        for result in results
        for row in result.rows(options.by, name_file=several or not result.record.columns)
    )
    if options.format == "csv":
        return writers.csv_lines(rows)
    return (writers.table if options.format == "table" else writers.json_lines)(row for _, row in rows)


@contextmanager
def _output(path: Path | None) -> Iterator[Callable[[str], object]]:
    """Give a function that writes UTF-8 at once, so that what is written outlasts a failure."""
    from gpt2asm._base.files import file_errors

    if path:
        with (
            file_errors(path, "write"),
            path.open("w", buffering=1, encoding="utf-8", errors="backslashreplace", newline="") as file,
        ):
            yield file.write
    elif sys.stdout.isatty():
        yield _show
    else:
        yield lambda piece: emit(piece.encode(errors="backslashreplace"))


def _show(piece: str) -> None:
    """Write to a terminal, above the progress bar."""
    from tqdm import tqdm

    with tqdm.external_write_mode():
        emit(visible(piece.replace("\r\n", "\n")).encode())
