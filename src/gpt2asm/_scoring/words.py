"""Shares out the log-probabilities of a text's tokens among its words."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpt2asm._base.public import public
from gpt2asm._base.weights import Floats, Integers
from gpt2asm._host.float_mode import in_default_mode


@public
@dataclass(frozen=True)
class Word:
    """`text[start:end]`, a run of characters between white space, scored with the white space before it."""

    text: str
    start: int
    end: int
    logprob: float | None  # None if none of its tokens was scored


def score_words(text: str, starts: Integers, logprobs: Floats) -> list[Word]:
    """Give each log-probability to the word in which its token starts. The last word takes the rest."""
    matches = list(re.finditer(r"\S+", text))
    if not matches:
        return []
    cuts = [0, *np.searchsorted(starts, [match.end() for match in matches[:-1]]).tolist(), len(logprobs)]
    values = logprobs.tolist()
    return [
        Word(match[0], *match.span(), total(values[first:stop]))
        for match, (first, stop) in zip(matches, pairwise(cuts), strict=True)
    ]


@in_default_mode
def total(logprobs: list[float]) -> float | None:
    """The exact sum, or None for no tokens: 0 would mean certainty."""
    return math.fsum(logprobs) if logprobs else None
