"""The most that this machine can multiply and read, measured on the engine's own pool."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from gpt2asm._engine import Backend
from gpt2asm._engine.library import pointer, struct
from gpt2asm._engine.plan import Plan, Step
from gpt2asm._engine.pool import Pool

_TURN = 384  # LIMIT_FLOPS of asm/structs.h: the operations in one column of a peak kernel
_AMX_TURN = 8 * 512
_TURNS = 10_000_000  # on each thread; enough to hide the time that a sleeping worker takes to wake
_LINE = 128
_AMX_PEAKS = {"AMX": ("limit_fma_amx", _AMX_TURN), "AMX beside NEON": ("limit_both_amx", _AMX_TURN + _TURN)}


class Limits:
    """Each method takes one measurement, so that it can take its turn among the engines."""

    def __init__(self, backend: Backend, threads: int, most_bytes: int, *, amx: bool = False) -> None:
        self._backend, self._pool = backend, Pool(threads, 1)
        self._peaks = {"fp32": ("limit_fma", _TURN)} | (_AMX_PEAKS if amx else {})
        self._buffer = np.ones(most_bytes + 10 * _LINE * threads, np.uint8)  # in huge pages, where NumPy can

    def close(self) -> None:
        self._pool.close()

    def peaks(self) -> dict[str, float]:
        """Floating-point operations a second, with the widest multiply-add."""
        turns = self._pool.threads * _TURNS
        return {
            name: turns * size / self._time(kernel, None, _TURNS)
            for name, (kernel, size) in self._peaks.items()
        }

    def bandwidth(self, size: int, streams: int) -> float:
        """Bytes a second, from a buffer of `size` that each thread reads its share of in so many streams."""
        parts = self._pool.threads * streams
        length = max(size // parts // _LINE, 1) * _LINE
        start = pointer(self._buffer)
        args = struct("Limit", buffer=start + -start % _LINE, streams=streams, length=length)
        return parts * length / self._time("limit_read", args, 1)

    def _time(self, kernel: str, args: Any, columns: int) -> float:
        grid = struct("Grid", rows=self._pool.threads, row_block=1, columns=columns, column_block=columns)
        plan = Plan([Step("limit", grid, [(kernel, args)])], self._backend)
        began = time.perf_counter()
        self._pool.run(plan.address)
        return time.perf_counter() - began
