"""Keeps the process's signals away from the threads that the library starts."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # unlike `signal`, it runs no Python for Ctrl-C to strike
import signal
from collections.abc import Callable

from gpt2asm._host import windows

# These come from a thread's own instructions. If one were blocked, it would kill with no handler run.
_FAULTS = {"SIGILL", "SIGBUS", "SIGSEGV", "SIGFPE", "SIGTRAP", "SIGSYS"}
_ASYNCHRONOUS = signal.valid_signals() - {number for number in signal.Signals if number.name in _FAULTS}


def call_with_signals_blocked(function: Callable[[int], object], argument: int) -> None:
    """Threads that the function starts inherit the mask. Windows gives Ctrl-C a new thread, so needs none."""
    if windows.HERE:
        function(argument)
        return
    mask = _signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        _signal.pthread_sigmask(signal.SIG_BLOCK, _ASYNCHRONOUS)
        function(argument)
    finally:
        _signal.pthread_sigmask(signal.SIG_SETMASK, mask)
