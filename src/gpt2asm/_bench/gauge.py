"""The most that this machine can multiply and read, measured on the engine's own pool."""

from __future__ import annotations

import time
from typing import Any

import numpy as np

from gpt2asm._bench.jobs import WARM_UP_TOKENS
from gpt2asm._bench.modes import has_sme2
from gpt2asm._engine import choose_backend
from gpt2asm._engine.pool import Pool
from gpt2asm._engine.steps import Plan, Step
from gpt2asm._host.library import pointer, struct

STREAMS = range(1, 9)
_TURN = 384  # LIMIT_FLOPS of asm/structs.h: the operations in one column of a peak kernel
_UNIT_TURN = 8 * 512  # the same on a matrix unit
_TURNS = 32_000_000  # for each thread, which lasts about as long as a short pass
_ITEMS = 16  # for each thread, so that one that is held up leaves its work to the others, as in a pass
_READS = 2  # of the buffer, for each number of streams
_LINE = 128
_AMX_PEAKS = {"AMX": ("limit_fma_amx", _UNIT_TURN), "AMX beside NEON": ("limit_both_amx", _UNIT_TURN + _TURN)}


class Gauge:
    """Each method is short, so that it can take its turn among the engines."""

    def __init__(self, backend: str, threads: int, most_bytes: int, *, amx: bool = False) -> None:
        self._backend, self._pool = choose_backend(backend), Pool(threads, 1)
        self._peaks = {"fp32": ("limit_fma", _TURN)} | (_AMX_PEAKS if amx else {})
        if has_sme2():
            self._peaks["SME2"] = "limit_fma_sme2", _UNIT_TURN
        self._items = _ITEMS * threads
        least = _LINE * STREAMS[-1] * self._items
        self._buffer = np.ones(max(most_bytes, least) + _LINE, np.uint8)  # in huge pages, where NumPy can

    def close(self) -> None:
        self._pool.close()

    def peaks(self) -> dict[str, float]:
        """Floating-point operations a second, with the widest multiply-add."""
        turns = self._pool.threads * _TURNS
        grid = struct("Grid", rows=1, row_block=1, columns=turns, column_block=-(-_TURNS // _ITEMS))
        return {
            name: turns * size / self._time(kernel, None, grid)
            for name, (kernel, size) in self._peaks.items()
        }

    def bandwidths(self, size: int) -> dict[int, float]:
        """Bytes a second from a buffer of `size`, for each number of streams that a thread reads at once."""
        self._read(size, STREAMS[-1], WARM_UP_TOKENS)  # the warm-up that generation has
        return {streams: self._read(size, streams, _READS) for streams in STREAMS}

    def _read(self, size: int, streams: int, runs: int) -> float:
        parts = self._items * streams
        length = max(size // parts // _LINE, 1) * _LINE
        start = pointer(self._buffer)
        args = struct("Limit", buffer=start + -start % _LINE, streams=streams, length=length)
        grid = struct("Grid", rows=self._items, row_block=1, columns=1, column_block=1)
        return runs * parts * length / self._time("limit_read", args, grid, runs)

    def _time(self, kernel: str, args: Any, grid: Any, runs: int = 1) -> float:
        plan = Plan([Step("limit", grid, [(kernel, args)])], self._backend)
        began = time.perf_counter()
        for _ in range(runs):
            self._pool.run(plan.address)
        return time.perf_counter() - began
