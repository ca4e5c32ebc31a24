"""Large results, in memory that earlier ones have given up."""

from __future__ import annotations

import mmap
import weakref
from collections import deque

import numpy as np

from gpt2asm._engine.memory import advise, map_pages
from gpt2asm._weights import Floats

_LEAST_BYTES = 4 << 20  # malloc reuses smaller blocks by itself


class Recycler:
    """Fresh pages for a full context's logits can cost a tenth of the pass, so one block is kept for reuse.

    The system may take that block's pages back whenever it wants them. Calls must take turns.
    """

    def __init__(self) -> None:
        self._spare: deque[mmap.mmap] = deque(maxlen=1)

    def empty(self, rows: int, columns: int) -> Floats:
        """Like np.empty. The memory comes back when the array and all its views are gone."""
        size = 4 * rows * columns
        if size < _LEAST_BYTES:
            return np.empty((rows, columns), np.float32)
        block = self._spare.pop() if self._spare else None  # first, since any thread may replace it
        if block is None or not size <= len(block) <= 2 * size:
            block = map_pages(size)
            advise(block, "MADV_HUGEPAGE")
        flat = np.frombuffer(block, np.float32, rows * columns)
        weakref.finalize(flat, _take_back, self._spare, block).atexit = False
        return flat.reshape(rows, columns)


def _take_back(spare: deque[mmap.mmap], block: mmap.mmap) -> None:
    advise(block, "MADV_FREE")
    spare.append(block)
