"""Shares out the log-probabilities of a text's tokens among its words."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from gpt2asm._base.weights import Floats
from gpt2asm._host.float_mode import in_default_mode


@dataclass(frozen=True)
class Word:
    """`text[start:end]`, a run of characters between white space, scored with the white space before it."""

    text: str
    start: int
    end: int
    logprob: float | None  # None if none of its tokens was scored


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
        Word(match[1], *match.span(1), total(share)) for match, share in zip(matches, shares, strict=True)
    ]


def _byte_offsets(data: bytes, spellings: Sequence[bytes]) -> Iterator[int]:
    """Where each token starts, and then where the text ends."""
    offset = 0
    for spelling in spellings:
        yield offset
        added_space = not data.startswith(spelling, offset)  # by a tokenizer with add_prefix_space
        offset += len(spelling) - added_space
    yield offset


@in_default_mode
def total(logprobs: list[float]) -> float | None:
    """The exact sum, or None for no tokens: 0 would mean certainty."""
    return math.fsum(logprobs) if logprobs else None
