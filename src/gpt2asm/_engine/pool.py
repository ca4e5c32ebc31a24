"""The threads that run plans. The pool itself is asm/*/pool.S and executor.S."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from gpt2asm._engine import darwin, library
from gpt2asm._engine.memory import allocate

SLICE_SECONDS = 0.05  # a plan returns to Python this often, so that Ctrl-C is seen
PATIENCE_SECONDS = 0.0005  # an idle worker spins this long, which covers the gap between two decode steps


class Pool:
    """`threads` threads, the caller's among them, each with `scratch_floats` of its own.

    `background` more are meant for the efficiency cores, and take only the items that a grid offers them.
    """

    def __init__(self, threads: int, scratch_floats: int, background: int = 0) -> None:
        kind = library.struct_type("Pool")
        self.state = state = kind.from_buffer(allocate(ctypes.sizeof(kind), np.uint8))
        state.referents = workers = library.struct_array(
            "Worker",
            *(
                {
                    "pool": library.pointer(state),
                    "scratch": allocate(scratch_floats),
                    "qos": darwin.QOS_BACKGROUND if slow else darwin.QOS_USER_INITIATED,
                    "background": slow,
                }
                for slow in [False] * threads + [True] * background
            ),
        )
        rate = library.function("ticks_per_second")()
        state.workers = library.pointer(workers)
        state.threads = threads + background
        self._foreground = threads
        state.slice = int(rate * SLICE_SECONDS)
        state.patience = int(rate * PATIENCE_SECONDS)
        self._address = library.pointer(state)
        self._resume = library.function("pool_run")
        library.function("pool_start")(self._address)
        self.close = weakref.finalize(self, _stop, state)
        self.close.atexit = False  # another thread may still be in a call, and exit needs no help

    @property
    def threads(self) -> int:
        """How many threads the system granted, background ones aside."""
        return min(int(self.state.threads), self._foreground)

    def run(self, steps: int, on_pause: Callable[[int], None] | None = None) -> None:
        """Run the plan whose Step array is at that address. `on_pause` gets the step that is next."""
        self.state.step, self.state.item = steps, 0
        while self._resume(self._address):
            if on_pause:
                on_pause(self.state.step)


def _stop(state: Any) -> None:
    library.function("pool_stop")(library.pointer(state))
