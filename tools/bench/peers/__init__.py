"""Other engines, each at its best. A module has a `Peer(model, mode, threads)`, which is a Runner."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from gpt2asm._base.weights import Floats
from gpt2asm._host import cpu

# For products of bytes. Without VNNI, x86-64 would saturate, so their makers advise 7-bit weights.
LARGEST_WEIGHT = 127 if cpu.features() & {"avx512vnni", "neon"} else 64


class Stepper(ABC):
    """An engine that leaves the loop of generation to its caller."""

    @abstractmethod
    def logits(self, ids: list[int], seen: int = 0) -> Any:
        """The logits of `ids`, which follow the `seen` tokens in the KV cache."""

    def generate(self, first: int, count: int) -> list[int]:
        tokens = [first]
        for seen in range(count):
            tokens.append(int(self.logits(tokens[-1:], seen).argmax()))
        return tokens[1:]


def quantize(weight: Floats, largest: int = 127) -> tuple[Any, Floats]:
    """An (in, out) matrix as int8, and the scale of each output."""
    scales = np.maximum(np.abs(weight).max(axis=0) / np.float32(largest), np.finfo(np.float32).tiny)
    return np.rint(weight / scales).astype(np.int8), scales
