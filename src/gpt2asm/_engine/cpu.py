"""What this machine's processor offers."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import sys

# Linux's AT_HWCAP (16) and AT_HWCAP2 (26) bits.
_HWCAPS = {"fp16": (16, 1 << 10), "dotprod": (16, 1 << 20), "i8mm": (26, 1 << 13)}


@functools.cache
def features() -> frozenset[str]:
    """The instruction set extensions that backends can ask for."""
    if platform.machine() not in ("aarch64", "arm64"):
        return frozenset()
    if sys.platform == "darwin":
        return frozenset({"neon"})
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return frozenset({"neon"} | {name for name, (entry, bit) in _HWCAPS.items() if getauxval(entry) & bit})


def default_threads() -> int:
    """One thread for each core that this process may use."""
    if sys.platform == "darwin":
        return os.cpu_count() or 1
    return len(os.sched_getaffinity(0))
