"""Where one kernel runs on its own: in buffers that are watched for stray writes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpt2asm._engine import Backend
from gpt2asm._host import library, memory

Array = NDArray[Any]
Allocator = Callable[[tuple[int, ...], DTypeLike], Array]
Caller = Callable[[str, Sequence[int]], object]  # gets an exported function's name, and its arguments

_SCRATCH_ALIGNMENT = 32  # floats


class StrayWriteError(Exception):
    """A kernel changed memory that is not its to change."""


def _call(name: str, arguments: Sequence[int]) -> None:
    library.function(name)(*arguments)


class Rig:
    """The buffers of one case, and the means to call a backend's kernels on them."""

    def __init__(self, backend: Backend, allocate: Allocator = memory.allocate, call: Caller = _call) -> None:
        self.backend = backend
        self.called: list[str] = []  # the kernels that have run, each once
        self._allocate, self._call = allocate, call
        self._buffers: list[Array] = []

    def blank(self, *shape: int, dtype: DTypeLike = np.float32) -> Array:
        """A buffer with every bit set: NaN as floats, and -1 as integers."""
        buffer = self._allocate(shape, dtype)
        buffer.view(np.uint8).fill(0xFF)
        self._buffers.append(buffer)
        return buffer

    def copy(self, array: Array) -> Array:
        """A buffer that holds just `array`."""
        buffer = self.blank(*array.shape, dtype=array.dtype)
        buffer[...] = array
        return buffer

    def rows(self, matrix: Array, first: int = 0) -> Array:
        """Padded rows that hold `matrix` from row `first` on, and are otherwise blank."""
        count, width = matrix.shape
        buffer = self.blank(first + count, memory.row_floats(width), dtype=matrix.dtype)
        buffer[first:, :width] = matrix
        return buffer

    def scratch(self, *shape: int) -> Array:
        """Blank floats, in a buffer whose size keeps them aligned wherever the allocator ends it."""
        count = int(np.prod(shape))
        return self.blank(memory.round_up(count, _SCRATCH_ALIGNMENT))[:count].reshape(shape)

    def sums(self, matrix: Array) -> Array:
        """A scratch as a matmul would leave it."""
        count, width = matrix.shape
        scratch = self.scratch(count, memory.row_floats(width))
        scratch[:, :width] = matrix
        return scratch

    def run(
        self, kernel: str, args: Any, scratch: Array | None, block: Sequence[int], writes: Sequence[Array]
    ) -> None:
        """Run one block: (row, rows, column, columns). The kernel may change only the views in `writes`."""
        name = self.backend.kernel_name(kernel)
        if name not in self.called:
            self.called.append(name)
        before = [buffer.tobytes() for buffer in self._buffers]
        old = [view.copy() for view in writes]
        self._call(name, [library.pointer(args), 0 if scratch is None else library.pointer(scratch), *block])
        new = [view.copy() for view in writes]
        _assign(writes, old)
        if before != [buffer.tobytes() for buffer in self._buffers]:
            raise StrayWriteError(f"{name} wrote outside its block {tuple(block)}")
        _assign(writes, new)


def _assign(views: Sequence[Array], contents: Sequence[Array]) -> None:
    for view, content in zip(views, contents, strict=True):
        view[...] = content
