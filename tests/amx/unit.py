"""Whichever AMX unit the tests have: a Mac's own, or the model."""

import contextlib
import ctypes
import functools
import subprocess
import sys

import numpy as np
import pytest

from gpt2asm._engine.backends import amx_backend
from gpt2asm._host import cpu, library

from . import model

PAIR = WIDE = 1 << 62

# It exits quietly on SIGILL. It is not the product's probe, so that a fault in that hides no test here.
_TURN_ON = """
import ctypes, signal
from gpt2asm._host import library
libc = ctypes.CDLL(None)
libc.signal(signal.SIGILL, libc._exit)
ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)(library.address("amx_execute"))(None, 0)
"""


@functools.cache
def _mac_has_unit():
    status = subprocess.run([sys.executable, "-c", _TURN_ON], check=False, timeout=60).returncode
    assert status in (0, 4)
    return status == 0


def available():
    """A context in which AMX words run. It skips the test where they cannot."""
    if not model.ON_A_MAC:
        return model.running()
    if not _mac_has_unit():
        pytest.skip("this Mac has no AMX unit, as in a virtual machine")
    return contextlib.nullcontext()


def backend(mix=0, background=0):
    """The AMX backend, if this CPU has what its NEON kernels need."""
    made = amx_backend(mix, background)
    if missing := made.needs - cpu.features():
        pytest.skip(f"this CPU lacks {', '.join(sorted(missing))}")
    return made


def execute(program):
    """Run (instruction, operand) pairs between a set and a clr."""
    words = np.array([(model.OPS[name], operand) for name, operand in program], np.uint64)
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)
    prototype(library.address("amx_execute"))(words.ctypes.data, len(words))


def lines(instruction, array):
    """The program that moves an array to or from the first registers or rows, 64 bytes at a time."""
    return [(instruction, n << 56 | array.ctypes.data + 64 * n) for n in range(array.nbytes // 64)]
