"""Print the mean loss on an llm.c token file."""

from __future__ import annotations

import argparse
import json
import math
import time

from gpt2asm._cli.common import add_model_options, load_model, note_speed
from gpt2asm._errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="an llm.c token file")
    parser.add_argument("--samples", type=int, metavar="N", help="score the first N windows (default: all)")
    parser.add_argument("--length", type=int, default=64, metavar="T", help="tokens a window (default: 64)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_model_options(parser)


def run(options: argparse.Namespace) -> None:
    from gpt2asm._arguments import integer
    from gpt2asm._formats import read_tokens
    from gpt2asm._progress import progress_bar
    from gpt2asm._scoring import perplexity

    ids, length = read_tokens(options.file), integer("--length", options.length, 1)
    if options.samples is None:
        samples = max((len(ids) - 1) // length, 1)
    else:
        samples = integer("--samples", options.samples, 1)
    count = samples * length
    if len(ids) <= count:
        raise InputError(
            f"{options.file} has {len(ids):,} tokens: expected {samples:,} x {length} and one more"
        )

    with load_model(options) as model:
        integer("--length", length, 1, model.config.context_length)
        if (largest := int(ids[: count + 1].max())) >= (size := model.config.vocab_size):
            raise InputError(f"{options.file}: token id {largest} is out of range: expected 0 to {size - 1}")
        began = time.perf_counter()
        logprobs = []
        with progress_bar("scoring", samples, "window") as advance:
            for start in range(0, count, length):
                logprobs.append(model.score(ids[start : start + length + 1], bos=False).logprobs)
                advance()
        loss = -math.fsum(logprob for window in logprobs for logprob in window.tolist()) / count
        note_speed(count, time.perf_counter() - began)

        if options.json:
            result = {"loss": loss, "perplexity": perplexity(loss), "n_tokens": count}
            print(json.dumps(result | {"samples": samples, "length": length, "precision": model.precision}))
        else:
            print(f"loss {loss:.6f}, perplexity {perplexity(loss):.3f}, on {samples:,} x {length} tokens")
