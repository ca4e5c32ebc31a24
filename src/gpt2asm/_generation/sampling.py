"""What a draw needs besides the engine's running sum: its seed, and the ids that it may choose from."""

from __future__ import annotations

import os
from dataclasses import dataclass

from gpt2asm._base.arguments import integer, real, unexpected

_HOTTEST = 1000  # far above this, unequal logits round to equal weights, and top-k and top-p keep wrong ids


def choose_seed(seed: int | None) -> int:
    """The caller's seed modulo 2^64, or a random one that is short enough to type."""
    return int.from_bytes(os.urandom(4), "little") if seed is None else integer("seed", seed) % 2**64


@dataclass(frozen=True)
class Sampling:
    """How the model's distribution is reshaped before a draw."""

    temperature: float
    top_k: int | None
    top_p: float | None
    min_p: float | None

    @classmethod
    def of(
        cls, temperature: float, top_k: int | None, top_p: float | None, min_p: float | None = None
    ) -> Sampling:
        """Check a caller's arguments."""
        if top_k is not None:
            top_k = integer("top_k", top_k, 1)
        if top_p is not None and not 0 < (top_p := real("top_p", top_p)) <= 1:
            raise unexpected("top_p", "more than 0 and at most 1", top_p)
        if min_p is not None and (min_p := real("min_p", min_p)) > 1:
            raise unexpected("min_p", "0 to 1", min_p)
        if (temperature := real("temperature", temperature)) > _HOTTEST:
            raise unexpected("temperature", f"0 to {_HOTTEST}", temperature)
        if top_k == 1:  # greedy, even where the two best weights round to a tie
            temperature = 0
        return cls(temperature, top_k, None if top_p == 1 else top_p, min_p or None)

    @property
    def prunes(self) -> bool:
        """Whether some ids are cut before the draw."""
        return bool(self.top_k or self.top_p or self.min_p)
