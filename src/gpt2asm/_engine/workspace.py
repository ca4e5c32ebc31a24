"""What a plan points to: buffers that every layer reuses, and the few integers that size a pass."""

from __future__ import annotations

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpt2asm._base.weights import Config
from gpt2asm._engine.backends import Backend, Scheme
from gpt2asm._engine.packed import attention_width
from gpt2asm._engine.rows import SPAN_ROWS, RowTables
from gpt2asm._host.library import struct, struct_type
from gpt2asm._host.memory import GROUP, LANES, allocate, allocate_rows, round_up, row_floats

HEAD_CHUNK = 384  # ids in each partial softmax. It decides the rounding, so it is the same everywhere
_ITEMS_PER_THREAD = 3  # enough for a fast thread to take over some of a slow one's share
_WIDE_ITEMS_PER_THREAD = 8  # so that little of a step is spent waiting for its last item
_STREAM_COLUMNS = 1536  # the most in an item of one row, which reads its weights as four streams
_END_ROUNDS = 3  # a background worker leaves each thread this many items, for it is about as much slower
_SHORTEST_BLOCK = 16  # rows; below this, a matmul waits for its weights


class Workspace:
    """Buffers for passes of up to `capacity` rows. Only the pages that a pass touches take up memory."""

    def __init__(self, config: Config, capacity: int) -> None:
        width = attention_width(config)
        self.tables = RowTables(config, capacity)
        self.cache = struct("Cache")  # a copy of the layout of this pass's KVCache
        self.every_row = np.arange(capacity, dtype=np.int64)
        self.picks = allocate(capacity, np.int64)  # the rows that go on to the head

        self.residual = allocate_rows(capacity, config.n_embd, huge=True)
        self.normed = allocate_rows(capacity, config.n_embd, huge=True)
        self.queries = allocate_rows(capacity, width, huge=True)
        self.attended = allocate_rows(capacity, width, huge=True)
        self.hidden = allocate_rows(capacity, config.n_inner, huge=True)
        self.live = allocate(round_up(config.n_embd, GROUP))
        self.live[: config.n_embd] = 1
        self.zeros = allocate(row_floats(max(config.context_length, width)))

        self.summaries = [
            allocate_rows(capacity, math.ceil(config.vocab_size / HEAD_CHUNK)) for _ in range(3)
        ]
        self.targets = allocate(capacity, np.int64)
        self.logprobs = allocate(capacity)
        self.tokens = allocate(capacity, np.int64)
        self.coins = allocate(capacity)
        # A decode step leaves the caches cold, and then NumPy's indexing costs many times a memoryview's.
        self.token_view: Any = self.tokens.data
        self.coin_view: Any = self.coins.data
        self.offsets = allocate((capacity, 1))
        self.overflow = allocate(1, np.int64)
        self.logits = struct("Output", alarm=self.overflow)
        self.weights = struct("Output")
        self.sampler = struct("Sampler", ids=config.vocab_size, coins=self.coins, tokens=self.tokens)
        self._converted: dict[int, NDArray[Any]] = {}

    def converted(self, source: NDArray[Any], scheme: Scheme) -> NDArray[Any]:
        """Where the low-precision copy of a buffer goes."""
        if (channels := source.shape[1] - LANES) not in self._converted:
            shape = round_up(len(source), GROUP), scheme.row_length(channels)
            self._converted[channels] = allocate(shape, scheme.input_type, huge=True)
        return self._converted[channels]


def scratch_floats(config: Config, row_block: int) -> int:
    """What one thread needs, for a matmul's sums, attention's scores or a rotated row."""
    totals = ctypes.sizeof(struct_type("Totals")) // 4
    assert totals >= SPAN_ROWS
    widest = row_floats(max(config.n_embd, config.n_inner, attention_width(config), _STREAM_COLUMNS))
    return max(
        row_block * row_floats(HEAD_CHUNK), totals + SPAN_ROWS * row_floats(config.context_length), widest
    )


class _Shape(NamedTuple):
    """What stays the same about a grid from pass to pass."""

    columns: int
    column_block: int
    picked: bool  # whether it covers the rows picked for the head, or all of the pass's
    row_multiple: int  # of a block
    most_rows: int  # in a block
    background: int = 0  # the percentage of the items that background workers may take
    widens: bool = False  # whether a pass may take wider blocks


class Grids:
    """The grids that all the layers share, so that sizing a pass means setting a few integers."""

    def __init__(self, config: Config, threads: int, backend: Backend) -> None:
        self.threads = threads
        self._backend = backend
        self._grids: dict[_Shape, Any] = {}
        self._size = (0, 0)
        self.attention = struct("Grid", rows=config.n_head, row_block=1, column_block=1)

    def by_row(self, *, picked: bool) -> Any:
        """A grid for kernels that take whole rows."""
        return self._grid(_Shape(1, 1, picked, 1, self._backend.row_block))

    def by_band(self, columns: int, band: int, *, picked: bool) -> Any:
        """A grid for transposing."""
        return self._grid(_Shape(columns, 2 * GROUP, picked, band, band))

    def by_block(self, columns: int, block: int, band: int, *, picked: bool, exact: bool) -> Any:
        """A grid for a matmul. With no band its rows are still even, since smmla takes them in pairs."""
        backend = self._backend
        background, widens = backend.background if band else 0, backend.wide_items and not exact
        return self._grid(_Shape(columns, block, picked, band or 2, backend.row_block, background, widens))

    def resize(self, rows: int, spans: int, picks: int) -> None:
        """Set the size of the next pass."""
        self.attention.columns = spans
        if self._size == (rows, picks):
            return
        self._size = (0, 0)
        for shape, grid in self._grids.items():
            grid.rows = count = picks if shape.picked else rows
            grid.column_block = self._wide_block(count, shape) if shape.widens else shape.column_block
            across = math.ceil(shape.columns / grid.column_block)
            grid.row_block = self._block_rows(max(count, 1), across, shape)
            items = across * math.ceil(count / grid.row_block)
            grid.background_items = max(
                min(items * shape.background // 100, items - _END_ROUNDS * self.threads), 0
            )
        self._size = (rows, picks)

    def _grid(self, shape: _Shape) -> Any:
        self._size = (0, 0)
        return self._grids.setdefault(
            shape, struct("Grid", columns=shape.columns, column_block=shape.column_block)
        )

    def _wide_block(self, rows: int, shape: _Shape) -> int:
        """The widest block that leaves each thread enough items, and hardly more work than the narrowest."""
        widest, items = (_STREAM_COLUMNS, 2) if rows == 1 else (HEAD_CHUNK, _WIDE_ITEMS_PER_THREAD)
        if self.threads == 1:
            return widest
        bands, narrowest = math.ceil(rows / shape.most_rows), shape.column_block

        def share(block: int) -> int:
            return block * math.ceil(bands * math.ceil(shape.columns / block) / self.threads)

        wider, most = range(widest, narrowest, -GROUP), 1.01 * share(narrowest)
        return next((block for block in wider if items * block <= share(block) <= most), narrowest)

    def _block_rows(self, rows: int, across: int, shape: _Shape) -> int:
        """Equal blocks that fit the cache, or shorter ones if the threads would be short of items."""
        wanted = 1 if self.threads == 1 else math.ceil(self.threads * _ITEMS_PER_THREAD / across)
        most = rows if across == 1 else rows // _SHORTEST_BLOCK
        blocks = max(math.ceil(rows / shape.most_rows), min(wanted, most))
        return round_up(math.ceil(rows / blocks), shape.row_multiple)
