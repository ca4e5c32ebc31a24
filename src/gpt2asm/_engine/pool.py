"""The threads that run plans. The pool itself is asm/*/pool.S and executor.S."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

import numpy as np

from gpt2asm._host import darwin, library
from gpt2asm._host.locks import this_process
from gpt2asm._host.memory import allocate
from gpt2asm._host.signals import call_with_signals_blocked

SLICE_SECONDS = 0.05  # a plan returns to Python this often, so that Ctrl-C is seen
PATIENCE_SECONDS = 0.0005  # an idle worker spins this long, which covers the gap between two decode steps


class Pool:
    """`threads` threads, the caller's among them, each with `scratch_floats` of its own.

    `background` more are meant for the efficiency cores, and take only the items that a grid offers them.
    A forked child starts threads of its own when it first runs a plan.
    """

    def __init__(self, threads: int, scratch_floats: int, background: int = 0) -> None:
        self._foreground, self._background, self.scratch_floats = threads, background, scratch_floats
        self._resume = library.function("pool_run")
        self._start()

    @property
    def threads(self) -> int:
        """How many threads the system granted, background ones aside."""
        return min(int(self.state.threads), self._foreground)

    def run(self, steps: int) -> None:
        """Run the plan whose Step array is at that address."""
        item = 0
        while True:
            if self._process != this_process():  # a signal handler may fork during a pause
                self._stop()
                self._start()
            state = self.state
            state.step, state.item = steps, item
            if not self._resume(self._address):
                return
            steps, item = state.step, state.item

    def close(self) -> None:
        """Stop the threads. No plan may be running."""
        self._stop()

    def _start(self) -> None:
        self.state = state = self._new_state()
        self._address = library.pointer(state)
        # Only `_stop` gives this reference up, so not even the interpreter's exit unmaps a worker's memory.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(state))
        self._stop = weakref.finalize(self, _stop, state, this_process())
        self._stop.atexit = False  # another thread may still be in a call, and exit needs no help
        call_with_signals_blocked(library.function("pool_start"), self._address)
        self._process = this_process()

    def _new_state(self) -> Any:
        kind = library.struct_type("Pool")
        state = kind.from_buffer(allocate(ctypes.sizeof(kind), np.uint8))
        state.referents = workers = library.struct_array(
            "Worker",
            *(
                {
                    "pool": library.pointer(state),
                    "scratch": allocate(self.scratch_floats),
                    "qos": darwin.QOS_BACKGROUND if slow else darwin.QOS_USER_INITIATED,
                    "background": slow,
                }
                for slow in [False] * self._foreground + [True] * self._background
            ),
        )
        rate = library.function("ticks_per_second")()
        state.workers = library.pointer(workers)
        state.threads = len(workers)
        state.slice = int(rate * SLICE_SECONDS)
        state.patience = int(rate * PATIENCE_SECONDS)
        return state


def _stop(state: Any, owner: tuple[int, int]) -> None:
    """End the workers, unless they are a parent's, or Ctrl-C came before they were started."""
    if owner == this_process() and any(worker.thread for worker in state.referents):
        library.function("pool_stop")(library.pointer(state))
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(state))
