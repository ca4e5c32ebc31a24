"""Evens out queries and keys for int8 attention, in ways that change no softmax.

In Pythia's later layers, some channels of every key lie near one large value, and the same channels of the
queries are larger still. Rounded as they are, they would leave nothing of the rest. GPT-2 needs none of this.
The sums here run down columns in order, so the results have the same bits on every CPU.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpt2asm._base.weights import Config, Floats, Linear
from gpt2asm._engine.packed import Heads
from gpt2asm._prepare.recipes import Moments

_LEAST_SQUARE = 1e-4  # A channel that is dead in calibration may come alive later.


def balance(qkv: Linear, config: Config, queries: Moments, keys: Moments) -> Linear:
    """Take the mean out of the keys, and scale each channel so that it is as large in queries as in keys.

    `qkv` is laid out as Heads says. A channel that turns has no fixed mean, and shares its partner's scale.
    """
    heads, turning = Heads.of(config), 2 * config.rotary_pairs

    def by_head(array: Floats, count: int) -> Floats:
        """A view as (heads of keys, the heads that share each, channels)."""
        return array[: count * heads.padded].reshape(heads.keys, -1, heads.padded)

    def size(mean: Floats, deviation: Floats, count: int) -> NDArray[np.float64]:
        squares = by_head(mean * mean + deviation * deviation, count).astype(np.float64)
        square = squares.cumsum(axis=1)[:, -1:] / squares.shape[1]
        first, second = square[..., 0:turning:2], square[..., 1:turning:2]
        first[...] = second[...] = (first + second) / 2
        root: NDArray[np.float64] = np.sqrt(np.maximum(square, _LEAST_SQUARE))
        return root

    shift, factor = np.zeros(heads.columns, np.float32), np.ones(heads.columns, np.float32)
    key_shift = shift[heads.query_width :][: heads.key_width]
    by_head(key_shift, heads.keys)[..., turning:] = by_head(keys.mean, heads.keys)[..., turning:]
    scale = np.sqrt(size(keys.mean - key_shift, keys.deviation, heads.keys) / size(*queries, heads.queries))
    by_head(factor, heads.queries)[...] = scale
    by_head(factor[heads.query_width :], heads.keys)[...] = 1 / scale
    return Linear(qkv.weight * factor, (qkv.bias - shift) * factor)
