"""Continue a prompt, and print the text as it comes."""

from __future__ import annotations

import argparse
import string
import sys
import time
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

from gpt2asm._base.terminal import emit, visible
from gpt2asm._cli.common import add_model_options, add_special_tokens_option, load_model, note, note_speed

if TYPE_CHECKING:
    from gpt2asm import Generation, Model

_TOKENS, _LLMC_TOKENS, _LLMC_SEED = 100, 63, 1337


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", nargs="?", default="", metavar="PROMPT", help="(default: the start token)")
    parser.add_argument("-n", "--max-tokens", type=int, metavar="N", help=f"(default: {_TOKENS})")
    parser.add_argument("--seed", type=int, metavar="N", help="(default: a random one, which is reported)")
    parser.add_argument(
        "--temperature", type=float, default=1.0, metavar="T", help="0 is greedy (default: 1)"
    )
    parser.add_argument("--top-k", type=int, metavar="K", help="draw from the K likeliest tokens")
    parser.add_argument("--top-p", type=float, metavar="P", help="draw from the fewest tokens that reach P")
    ending = parser.add_mutually_exclusive_group()
    ending.add_argument(
        "--stop", action="append", default=[], metavar="TEXT", help="end before this text; may be repeated"
    )
    ending.add_argument(
        "--llmc",
        action="store_true",
        help=f"sample and print as llm.c does: seed {_LLMC_SEED} and {_LLMC_TOKENS} tokens unless given",
    )
    add_special_tokens_option(parser)
    add_model_options(parser)


def run(options: argparse.Namespace) -> None:
    from gpt2asm._generation.sampling import Sampling
    from gpt2asm._generation.stopping import Stopping
    from gpt2asm._tables.special_tokens import SpecialWatch

    llmc, count, seed = options.llmc, options.max_tokens, options.seed
    if count is None:
        count = _LLMC_TOKENS if llmc else _TOKENS
    if seed is None and llmc:
        seed = _LLMC_SEED
    sampling = {name: getattr(options, name) for name in ("temperature", "top_k", "top_p")}
    stopping = {"max_tokens": count, "stop": options.stop, "stop_at_eot": not llmc}
    Sampling.of(**sampling)  # A bad option is reported before a model is fetched.
    Stopping.of(**stopping)

    with load_model(options) as model:
        start = model.stream_tokens if llmc else model.stream
        pieces = start(
            options.prompt, seed=seed, special_tokens=options.special_tokens, **sampling, **stopping
        )
        SpecialWatch(model, read=options.special_tokens)(options.prompt)
        began = time.perf_counter()
        # A reader sees a whole text; a pipe gets the new part.
        if sys.stdout.isatty() and sys.stderr.isatty():
            note(visible(options.prompt), end="")
        if llmc:
            result = _print(pieces, lambda token: _as_llmc_prints(token, model))
            note("")  # llm.c's bytes end in mid-line
        else:
            result = _print(pieces, lambda text: (visible(text) if sys.stdout.isatty() else text).encode())
            emit(b"\n")
        details = f"seed {result.seed}", f"finish reason: {result.finish_reason}"
        note_speed(len(result.tokens), time.perf_counter() - began, *details)


def _print(pieces: Generator[Any, None, Generation], spell: Callable[[Any], bytes]) -> Generation:
    """Print each piece of a stream, and return the stream's result."""
    while True:
        try:
            emit(spell(next(pieces)))
        except StopIteration as end:
            result: Generation = end.value
            return result


def _as_llmc_prints(token: int, model: Model) -> bytes:
    if not model.has_tokenizer:
        return b"%d " % token
    data = model.token_bytes(token).partition(b"\0")[0]  # a C string
    return b"" if len(data) == 1 and data not in string.printable.encode() else data
