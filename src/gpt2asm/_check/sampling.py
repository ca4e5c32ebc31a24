"""The cases of the sampler's kernels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gpt2asm._check.case import FIRST_ROW, Arrays, Case
from gpt2asm._check.cases import column
from gpt2asm._check.rig import Rig
from gpt2asm._host.library import struct
from gpt2asm._host.memory import LANES, round_up


@dataclass(frozen=True)
class Sampler(Case):
    """`weigh`, and then `draw` by the coins 0, just under 1, and others.

    With `prune`, that many ids at each end lose their weight in between.
    """

    rows: int
    ids: int
    scale: float = 1.0
    ties: bool = False
    prune: int = 0

    def generate(self) -> Arrays:
        coins = self.integers("coins", 1 << 24, self.rows)
        coins[0], coins[-1] = 0, (1 << 24) - 1
        logits = self.logits(self.rows, self.ids, ties=self.ties)
        return {"logits": logits, "coins": coins.astype(np.float32) / np.float32(1 << 24)}

    def run(self, rig: Rig) -> Arrays:
        logits = rig.rows(self.inputs["logits"], FIRST_ROW)
        tokens = rig.blank(len(logits), dtype=np.int64)
        args = struct(
            "Sampler",
            logits=logits,
            stride=logits.strides[0],
            ids=self.ids,
            coins=column(rig, self.inputs["coins"]),
            tokens=tokens,
            scale=self.scale,
        )
        block, weights, chosen = (FIRST_ROW, self.rows, 0, 1), logits[FIRST_ROW:], tokens[FIRST_ROW:]
        rig.run("weigh", args, None, block, [weights, chosen])
        weighed = {
            "weights": weights[:, : self.ids].copy(),
            "padding": weights[:, self.ids : round_up(self.ids, LANES)].copy(),
            "top": chosen.copy(),
        }
        weights[:, : self.prune] = weights[:, self.ids - self.prune : self.ids] = 0
        rig.run("draw", args, None, block, [chosen])
        return weighed | {"drawn": chosen}


@dataclass(frozen=True)
class Prune(Case):
    """Weights that spread over so many powers of two. With `ties`, each value comes many times."""

    rows: int
    ids: int
    top_k: int = 0
    top_p: float = 0.0
    min_p: float = 0.0
    spread: int = 12
    ties: bool = False

    def generate(self) -> Arrays:
        shape = self.rows, self.ids
        fractions = np.float32(0.5) + np.abs(self.floats("fractions", *shape, reach=0 if self.ties else 0.5))
        weights = np.ldexp(fractions, -self.integers("powers", self.spread, *shape).astype(np.int32))
        weights[self.integers("zeros", 8, *shape) == 0] = 0
        weights[range(self.rows), self.integers("best", self.ids, self.rows)] = 1
        return {"weights": weights}

    def run(self, rig: Rig) -> Arrays:
        given, end = self.inputs["weights"], round_up(self.ids, LANES)
        rows = rig.rows(given, FIRST_ROW)
        weights = rows[FIRST_ROW:, :end]
        weights[:, self.ids :] = 0
        args = struct(
            "Sampler",
            logits=rows,
            stride=rows.strides[0],
            ids=self.ids,
            tokens=column(rig, np.where(np.isnan(given).any(1), -1, given.argmax(1)).astype(np.int64)),
            top_k=self.top_k,
            top_p=self.top_p,
            min_p=self.min_p,
        )
        scratch = rig.scratch(2 * self.ids)
        rig.run("prune", args, scratch, (FIRST_ROW, self.rows, 0, 1), [weights, scratch])
        return {"weights": weights[:, : self.ids], "padding": weights[:, self.ids :]}
