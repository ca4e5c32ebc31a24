"""How far one model's predictions are from another's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpt2asm._base.weights import Floats

_ROWS = 4  # at a time, so that the float64 copies stay in the cache


class Accuracy(NamedTuple):
    """Means over positions."""

    kl: float  # the divergence KL(reference || other), in nats
    disagreement: float  # the fraction whose top token differs


def _shifted(logits: Floats) -> NDArray[np.float64]:
    values = logits.astype(np.float64)
    values -= values.max(axis=1, keepdims=True)
    return values


def _divergence(reference: Floats, other: Floats) -> float:
    """The total over rows."""
    ours, theirs = _shifted(reference), _shifted(other)
    weights = np.exp(ours)
    totals = weights.sum(axis=1)
    gaps = (weights * (ours - theirs)).sum(axis=1) / totals
    return float((gaps + np.log(np.exp(theirs).sum(axis=1) / totals)).sum())


def compare(windows: Iterable[tuple[Floats, Floats]]) -> Accuracy:
    """Compare pairs of (positions, ids) logits, the reference first. A generator keeps few in memory."""
    divergence, differing, positions = 0.0, 0, 0
    for reference, other in windows:
        if reference.shape != other.shape:
            raise ValueError(f"cannot compare logits of shapes {reference.shape} and {other.shape}")
        for first in range(0, len(reference), _ROWS):
            divergence += _divergence(reference[first : first + _ROWS], other[first : first + _ROWS])
        differing += int(np.count_nonzero(reference.argmax(axis=1) != other.argmax(axis=1)))
        positions += len(reference)
    return Accuracy(divergence / positions, differing / positions)
