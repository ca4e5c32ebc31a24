"""Times the matrix unit against NEON, on one layer of GPT-2's size."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from gpt2asm._engine import Backend, Engine, PackedModel, Piece, Runtime
from gpt2asm._engine.backends import Scheme
from gpt2asm._engine.grids import HEAD_CHUNK
from gpt2asm._host import library
from gpt2asm._prepare import synthetic

ROWS = (128, 96, 64, 48, 32, 24, 16, 12, 8)  # The unit must win with the first, and then goes down the list.
_FEEDERS = (1, 2, 4, 8)  # The last is MOST_FEEDERS of asm/structs.h.
_MARGIN = 0.95  # A win needs this share of NEON's time, or less.
_ROUNDS = 5
_LIMIT_FLOPS, _LIMIT_TURNS = 384, 10_000  # The first is that of asm/structs.h.
_SLOWEST_CORE = 2e9  # FLOP/s. Any real core with SME2 does several times as many, and an emulator far fewer.


class Verdict(NamedTuple):
    """How to use the unit, in one precision and with one number of threads."""

    least_rows: int = 0  # 0 if it lost
    feeders: int = 0  # 0 for every thread

    def is_possible(self) -> bool:
        """Whether a race could have given it."""
        return self.least_rows in (0, *ROWS) and self.feeders in (0, *_FEEDERS)

    def __str__(self) -> str:
        if not self.least_rows:
            return "is faster on NEON"
        threads = {0: "every thread", 1: "one thread"}.get(self.feeders, f"{self.feeders} threads")
        return f"uses it from {self.least_rows} rows, fed by {threads}"


def can_be_timed() -> bool:
    """Whether this is a real CPU. Under emulation, a race would take minutes and would mean nothing."""
    for _ in range(_ROUNDS):
        began = time.perf_counter()
        library.function("limit_fma_neon")(None, None, 0, 1, 0, _LIMIT_TURNS)
        if (time.perf_counter() - began) * _SLOWEST_CORE < _LIMIT_FLOPS * _LIMIT_TURNS:
            return True
    return False


def race(unit: Backend, neon: Backend, precision: str, threads: int) -> Verdict:
    """Find the best number of feeders, and the fewest rows from which the unit then wins."""
    scheme = unit.schemes[precision]
    assert scheme.few
    models: dict[str, PackedModel] = {}
    # The entrants share their threads. Those of another pool would still be spinning on the fast cores, for
    # longer than a short pass takes.
    with closing(Runtime(unit, threads)) as runtime:

        def entrant(backend: Backend, chosen: Scheme) -> Engine:
            backend = replace(backend, schemes={**backend.schemes, precision: chosen})
            if chosen.layout not in models:
                models[chosen.layout] = synthetic.one_layer(
                    backend, precision, ids=HEAD_CHUNK, tokens=ROWS[0]
                )
            runtime.backend = backend  # An engine keeps the one that it finds when it is made.
            return Engine(models[chosen.layout], runtime)

        counts = [*(count for count in _FEEDERS if count < threads), 0]
        fed = [entrant(unit, replace(scheme, least_rows=1, feeders=count)) for count in counts]
        to_beat, *times = best_times([entrant(neon, neon.schemes[precision]), *fed], ROWS[0])
        if min(times) > _MARGIN * to_beat:
            return Verdict()
        best = times.index(min(times))

        # Shorter passes cannot go to `neon` itself, whose int8 weights are in another order.
        pair, least = [fed[best], entrant(unit, scheme.few)], ROWS[0]
        for rows in ROWS[1:]:
            on_unit, on_neon = best_times(pair, rows)
            if on_unit > _MARGIN * on_neon:
                break
            least = rows
        return Verdict(least, counts[best])


def best_times(engines: Sequence[Engine], rows: int) -> list[float]:
    """The seconds of each engine's fastest pass. They take turns, so that other work slows them alike."""
    times = [math.inf] * len(engines)
    for _ in range(_ROUNDS):
        for index, engine in enumerate(engines):
            began = time.perf_counter()
            engine.score([Piece(range(rows))], range(rows), range(rows))
            times[index] = min(times[index], time.perf_counter() - began)
    return times
