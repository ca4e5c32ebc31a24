"""Score texts: their log-probability and perplexity, or the surprisal of each word or token."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from gpt2asm._base.errors import InputError
from gpt2asm._cli.common import add_model_options, load_model, note_speed
from gpt2asm._cli.inputs import add_input_options, encoding, may_pause, open_inputs, primed
from gpt2asm._cli.outputs import ROW_FORMATS, add_output_options, format_of, write

if TYPE_CHECKING:
    from gpt2asm._tables.readers import Record, Row
    from gpt2asm._tables.results import Result
    from gpt2asm._tables.scoring import RecordScorer

_FORMATS = *ROW_FORMATS, "html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_options(parser)

    grouping = parser.add_argument_group("a word or region in each row")
    grouping.add_argument(
        "--group-by",
        action="append",
        default=[],
        metavar="COLUMN",
        help="rows that agree in this column are the parts of one text; may be repeated",
    )
    grouping.add_argument(
        "--order-by",
        metavar="COLUMN",
        help="the numbers that order a text's rows (default: the file's order)",
    )

    scoring = parser.add_argument_group("scoring")
    context = scoring.add_mutually_exclusive_group()
    context.add_argument("--context", metavar="TEXT", help="comes before each text, and is not scored")
    context.add_argument("--context-field", metavar="NAME", help="the column or key of each text's context")
    scoring.add_argument(
        "--separator", metavar="TEXT", help="goes between a context and its text, and between a group's rows"
    )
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
    scoring.add_argument(
        "--word-correction", action="store_true", help="count the probability that a word ends with that word"
    )

    writing = parser.add_argument_group("output")
    writing.add_argument(
        "--by", choices=["text", "word", "token"], default="text", help="what has a row (default: text)"
    )
    writing.add_argument(
        "--bits", action="store_true", help="add surprisal in bits, and give entropy in bits"
    )
    writing.add_argument("--entropy", action="store_true", help="add the entropy before a row's first token")
    writing.add_argument("--ranks", action="store_true", help="add the rank of a row's first token")
    writing.add_argument("--top-k", type=int, metavar="K", help="add the K likeliest tokens in its place")
    add_output_options(writing, _FORMATS)
    add_model_options(parser)

    # These abbreviations were released, and argparse would now find that each fits two options.
    for short, name, kind in (
        ("--en", "encoding", encoding),
        ("--o", "output", Path),
        ("--s", "stride", int),
        ("--to", "tokenizer", str),
    ):
        parser.add_argument(short, dest=name, type=kind, default=argparse.SUPPRESS, help=argparse.SUPPRESS)


def run(options: argparse.Namespace) -> None:
    from gpt2asm._base.arguments import integer
    from gpt2asm._base.progress import progress_bar
    from gpt2asm._tables.results import Measures
    from gpt2asm._tables.scoring import RecordScorer

    options.format = format_of(options, _FORMATS)
    _check(options)
    score = _read(options)  # A wrong field is reported before a model is fetched.
    with load_model(options) as model:
        model.encode("")  # which says if there is no tokenizer
        if options.stride is not None:
            integer("--stride", options.stride, 1, model.config.context_length)
        began = time.perf_counter()
        measures = Measures(*(getattr(options, name) for name in Measures._fields))
        settings = {name: getattr(options, name) for name in ("context", "separator", "bos", "eos", "stride")}
        scorer = RecordScorer(model, measures, settings)
        with progress_bar("scoring", 0, " rows" if options.group_by else " texts") as advance:
            results = primed(score(scorer))  # A run that fails at once leaves an older output alone.
            write(_formatted(_counted(results, advance), options), options.output)
        note_speed(scorer.tokens, time.perf_counter() - began)


def _check(options: argparse.Namespace) -> None:
    """Refuse options that would have no effect together, or no clear meaning."""
    from gpt2asm._base.arguments import integer

    if options.top_k is not None:
        integer("top_k", options.top_k, 1)
    if options.order_by is not None and not options.group_by:
        raise InputError("--order-by orders the rows of a group: pass --group-by too")
    if options.group_by and (options.by != "text" or options.format == "html"):
        other = "an HTML page" if options.by == "text" else f"--by {options.by}"
        raise InputError(f"--group-by gives one row for each of your rows, so it cannot go with {other}")
    if options.format == "html" and (options.bits or options.entropy or options.ranks or options.top_k):
        raise InputError("an HTML page has no columns for --bits, --entropy, --ranks or --top-k")
    if options.word_correction and options.by == "token":
        raise InputError("--word-correction changes no token's score: leave it out, or pass --by word")
    whole = options.by == "text" and not options.group_by and options.format != "html"
    nothing_before = options.bos is False and not options.context and options.context_field is None
    if options.word_correction and whole and nothing_before:
        raise InputError("--word-correction needs a text's first word: leave out --no-bos, or use --by word")


def _read(options: argparse.Namespace) -> Callable[[RecordScorer], Iterator[Result | None]]:
    """Start to read the input, and return a function that scores it."""
    from gpt2asm._tables.bursts import bursts
    from gpt2asm._tables.groups import grouped
    from gpt2asm._tables.hints import watch_for_single_words, watch_for_unseen_characters
    from gpt2asm._tables.readers import Layout, strictly

    columns = options.field, options.context_field
    layout = Layout(options.input_format, *columns, options.quotes, tuple(options.group_by), options.order_by)
    files = [strictly(file) for file in open_inputs(options, layout).files]
    if options.group_by or options.context_field is not None:
        files = [watch_for_unseen_characters(file) for file in files]
    if options.group_by:
        tables = primed(grouped(files))
        return lambda scorer: scorer.score_groups(tables)
    records: Iterator[Record] = chain.from_iterable(files)
    if options.context is None and options.context_field is None:
        records = watch_for_single_words(records)
    records = primed(records)
    return lambda scorer: scorer.score_bursts(bursts(records) if may_pause(options) else [records])


def _counted(results: Iterable[Result | None], advance: Callable[[], object]) -> Iterator[Result | None]:
    for result in results:
        if result:
            advance()
        yield result


def _formatted(results: Iterable[Result | None], options: argparse.Namespace) -> Iterator[str]:
    from gpt2asm._tables.page import page
    from gpt2asm._tables.writers import formatted

    if options.format == "html":
        return page(filter(None, results), options.by, options.model, options.context, options.separator)

    def rows() -> Iterator[tuple[Record, Row] | None]:
        for result in results:
            if result is None:
                yield None
                continue
            name_file = len(options.files) > 1 or not result.record.columns
            yield from ((result.record, row) for row in result.rows(options.by, name_file=name_file))

    return formatted(rows(), options.format, verbatim=options.verbatim)
