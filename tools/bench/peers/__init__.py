"""Other engines, each at its best. A module has a `Peer(model, mode, threads)`, which is a Runner.

A Peer that can guess ahead has `drafted(draft)`, which returns a Runner that generates in that way.
"""

from typing import Any

import numpy as np

from gpt2asm._base.weights import Floats
from gpt2asm._host import cpu

# For products of bytes. Without VNNI, x86-64 would saturate, so their makers advise 7-bit weights.
LARGEST_WEIGHT = 127 if cpu.features() & {"avx512vnni", "neon"} else 64


def quantize(weight: Floats, largest: int = 127) -> tuple[Any, Floats]:
    """An (in, out) matrix as int8, and the scale of each output."""
    scales = np.maximum(np.abs(weight).max(axis=0) / np.float32(largest), np.finfo(np.float32).tiny)
    return np.rint(weight / scales).astype(np.int8), scales
