"""The checks themselves can fail: the shim, the guard pages and the watch on stray writes."""

import ctypes
import faulthandler
import os
import signal

import numpy as np
import pytest

from gpt2asm._check import cases
from gpt2asm._check.rig import Rig, StrayWriteError
from gpt2asm._host import library
from support.systems import WINDOWS

from . import native
from .compare import same_bits, within

STORE = cases.Output("store", 2, 20)


def library_call(name, arguments):
    library.function(name)(*arguments)


def shifted(columns, caller=native.checked_call):
    """A caller that moves the kernel's block sideways."""

    def call(name, arguments):
        *rest, column, count = arguments
        caller(name, [*rest, column + columns, count])

    return call


def test_the_shim_names_each_broken_rule():
    table = ctypes.pointer(ctypes.c_uint64.in_dll(native.load(), "gpt2asm_offenders"))
    entry = 0
    while table[entry]:
        with pytest.raises(AssertionError, match=f"^spoilt {native.SPOILT[table[entry + 1]]}$"):
            native.call_address(table[entry], [])
        entry += 2
    assert {1, 4, 8} <= set(table[1:entry:2])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("end", "columns"), [("end", 1), ("start", -2 * 84 - 64 - 1)])
def test_one_float_beyond_a_buffer_faults(backend, end, columns):
    native.load()
    if WINDOWS:
        faulthandler.disable()
        with pytest.raises(OSError, match="access violation"):
            STORE.run(Rig(backend, native.ALLOCATORS[end], shifted(columns, library_call)))
        faulthandler.enable(2)
        return
    import resource

    if not (child := os.fork()):
        try:
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            STORE.run(Rig(backend, native.ALLOCATORS[end], shifted(columns)))
        finally:
            os._exit(0)
    assert -os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (signal.SIGSEGV, signal.SIGBUS)


def test_one_float_outside_the_block_is_seen(backend):
    with pytest.raises(StrayWriteError, match="store"):
        STORE.run(Rig(backend, call=shifted(-1)))


def test_the_comparisons_are_strict():
    zero = np.zeros(1, np.float32)
    with pytest.raises(AssertionError, match="1 differ"):
        same_bits(zero, -zero)
    with pytest.raises(AssertionError, match="over the bound"):
        within(zero + np.nan, zero, 1)
