"""Measures the input of every matmul, in an fp32 pass, for the int8 recipe."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpt2asm._engine.engine import Engine
from gpt2asm._engine.rows import Ids, Piece
from gpt2asm._prepare.recipes import Moments


def calibrate(
    engine: Engine, sequences: Sequence[Ids], on_matmul: Callable[[], object] = lambda: None
) -> dict[str, Moments]:
    """The moments for each linear layer. `on_matmul` is called 4 x layers + 1 times for each sequence."""
    sums: dict[str, Any] = {}

    for ids in sequences:
        for name, rows in filter(None, (step.reads for step in engine.walk([Piece(ids)]))):
            values = rows[: len(ids)].astype(np.float64)
            sums[name] = sums.get(name, 0) + np.stack(
                [values.sum(axis=0), np.square(values, out=values).sum(axis=0)]
            )
            on_matmul()
            if name == "head":
                break

    moments = {}
    for name, totals in sums.items():
        mean, square = totals / sum(map(len, sequences))
        deviation = np.sqrt(np.maximum(square - mean * mean, 0))
        moments[name] = Moments(mean.astype(np.float32), deviation.astype(np.float32))
    return moments
