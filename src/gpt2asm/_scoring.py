"""Log-probabilities of tokens, of words and of whole texts."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from gpt2asm._engine import Engine, Piece
from gpt2asm._errors import FormatError
from gpt2asm._weights import Floats


@dataclass(frozen=True)
class Word:
    """`text[start:end]`, a run of characters between white space, scored with the white space before it."""

    text: str
    start: int
    end: int
    logprob: float | None  # None if none of its tokens was scored


@dataclass(frozen=True, eq=False)
class Score:
    """A text's score, in nats. With no scored token, `logprob`, `loss` and `perplexity` are None."""

    tokens: list[int]  # the scored ids
    logprobs: Floats  # one for each
    top: list[int]  # the likeliest id in each one's place
    words: list[Word] | None  # None if the text was given as ids

    @property
    def logprob(self) -> float | None:
        """The sum of `logprobs`."""
        return _total(self.logprobs.tolist())

    @property
    def loss(self) -> float | None:
        """The mean negative log-probability of a token."""
        logprob = self.logprob
        return None if logprob is None else -logprob / len(self.tokens)

    @property
    def perplexity(self) -> float | None:
        """The exponential of `loss`."""
        loss = self.loss
        return None if loss is None else perplexity(loss)


def perplexity(loss: float) -> float:
    """The exponential of a loss, which is infinite beyond the range of a float."""
    try:
        return math.exp(loss)
    except OverflowError:
        return math.inf


def overflow_error(precision: str) -> FormatError:
    """The error for weights that are finite, but so large that the results are not."""
    advice = "" if precision in ("fp32", "amx") else ": use precision fp32"
    return FormatError(f"the model's logits are not finite, since its values overflow {precision}{advice}")


def windows(length: int, first: int, size: int, stride: int) -> Iterator[tuple[int, range]]:
    """Cut up a sequence to score its tokens from `first` on: where each window starts, and what it scores.

    Windows start at multiples of `stride` and read `size` tokens. A token goes to the earliest that can
    predict it, which is the one that gives it the most context.
    """
    for start in range(0, length, stride):
        if scored := range(first, min(start + size + 1, length)):
            yield start, scored
            first = scored.stop


def score_sequence(engine: Engine, sequence: list[int], first: int, stride: int) -> tuple[Floats, list[int]]:
    """The log-probability of each token from `first` on, and the likeliest id in its place."""
    logprobs = np.empty(max(len(sequence) - first, 0), np.float32)
    top: list[int] = []
    for start, scored in windows(len(sequence), first, engine.config.context_length, stride):
        inputs = sequence[start : scored.stop - 1]
        picks = range(len(inputs) - len(scored), len(inputs))
        values, likeliest = engine.score([Piece(inputs)], picks, sequence[scored.start : scored.stop])
        if not np.isfinite(values).all():
            raise overflow_error(engine.precision)
        logprobs[scored.start - first : scored.stop - first] = values
        top += likeliest.tolist()
    return logprobs, top


def score_words(text: str, spellings: Sequence[bytes], logprobs: Floats, unscored: int) -> list[Word]:
    """Share out `logprobs` among the words. It lacks the first `unscored` tokens, and may end with eos."""
    matches = list(re.finditer(r"\s*(\S+)", text.rstrip()))
    if not matches:
        return []
    ends = list(accumulate(len(match[0].encode()) for match in matches))[:-1]  # the last word takes the rest
    shares: list[list[float]] = [[] for _ in matches]
    offsets = list(_byte_offsets(text.encode(), spellings))
    for offset, logprob in zip(offsets[unscored:], logprobs.tolist(), strict=False):
        shares[bisect_right(ends, offset)].append(logprob)
    return [
        Word(match[1], *match.span(1), _total(share)) for match, share in zip(matches, shares, strict=True)
    ]


def _byte_offsets(data: bytes, spellings: Sequence[bytes]) -> Iterator[int]:
    """Where each token starts, and then where the text ends."""
    offset = 0
    for spelling in spellings:
        yield offset
        added_space = not data.startswith(spelling, offset)  # by a tokenizer with add_prefix_space
        offset += len(spelling) - added_space
    yield offset


def _total(logprobs: list[float]) -> float | None:
    return math.fsum(logprobs) if logprobs else None
