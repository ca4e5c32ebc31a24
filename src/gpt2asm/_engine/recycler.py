"""Large results, in memory that earlier ones have given up."""

from __future__ import annotations

import mmap
import weakref

import numpy as np

from gpt2asm._base.weights import Floats
from gpt2asm._host.memory import HUGE_PAGE, advise, map_pages, round_up

_LEAST_BYTES = 4 << 20  # malloc reuses smaller blocks by itself


class Recycler:
    """Fresh pages for a full context's logits can cost a tenth of the pass, so blocks are kept for reuse.

    It keeps one for each power of two, and the system may take their pages back whenever it wants them.
    """

    def __init__(self) -> None:
        self._spares: dict[int, mmap.mmap] = {}

    def empty(self, rows: int, columns: int) -> Floats:
        """Like np.empty. The memory comes back when the array and all its views are gone."""
        size = 4 * rows * columns
        if size < _LEAST_BYTES:
            return np.empty((rows, columns), np.float32)
        block = self._spares.pop(round_up(size, HUGE_PAGE).bit_length(), None)
        if block is None or len(block) < size:
            block = map_pages(size, huge=True)
        flat = np.frombuffer(block, np.float32, rows * columns)
        weakref.finalize(flat, _take_back, self._spares, block).atexit = False
        return flat.reshape(rows, columns)


def _take_back(spares: dict[int, mmap.mmap], block: mmap.mmap) -> None:
    advise(block, "MADV_FREE")
    spares[len(block).bit_length()] = block
