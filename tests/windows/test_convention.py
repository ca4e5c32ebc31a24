"""The entry points keep Windows' calling convention. tests/kernels/ calls each kernel through the shim."""

import ctypes
import faulthandler
import threading

import pytest

from gpt2asm._engine import choose_backend
from gpt2asm._engine.pool import Pool
from gpt2asm._host import library
from gpt2asm._host.library import pointer
from kernels import native
from support.systems import only_windows

pytestmark = only_windows


def test_the_shim_watches_all_that_windows_keeps():
    table = ctypes.pointer(ctypes.c_uint64.in_dll(native.load(), "gpt2asm_offenders"))
    assert table[1:43:2] == [1] * 8 + [2] * 10 + [4, 8, 8]  # tests/kernels/test_harness.py runs these.


def test_the_entry_point_moves_each_argument_and_saves_what_system_v_does_not():
    address = ctypes.cast(native.load().gpt2asm_system_v, ctypes.c_void_p).value
    with pytest.raises(AssertionError, match="spoilt a general register and a vector register"):
        native.call_address(address, [])
    assert native.call_address(library.address("enter_library"), [address, 1, 2, 3, 4, 5, 6]) == 0x654321


def test_the_small_functions():
    leaf = (ctypes.c_uint32 * 4)()
    native.checked_call("read_cpuid", [pointer(leaf)])
    assert leaf[0] >= 7
    assert native.checked_call("enabled_state", []) & 6 == 6
    assert native.checked_call("ticks_per_second", [])
    assert native.checked_call("get_float_mode", [], odd_mode=True) == 0xE040
    native.checked_call("set_float_mode", [0])


def test_starting_and_stopping_threads_and_the_start_of_one():
    state = Pool(3, 16)._new_state()
    native.checked_call("pool_start", [pointer(state)])
    assert state.threads == 3
    native.checked_call("pool_stop", [pointer(state)])
    assert native.call_address(library.address("enter_worker"), [state.workers]) == 0  # It finds `stopping`.


def test_a_fault_in_a_nested_frame_becomes_an_error():
    """That needs unwind data for the kernel and for the entry point."""
    kernel, was_on = library.function(choose_backend().kernel_name("attention")), faulthandler.is_enabled()
    faulthandler.disable()
    try:
        with pytest.raises(OSError, match="access violation"):
            kernel(None, None, 0, 1, 0, 1)
    finally:
        if was_on:
            faulthandler.enable(2)


def test_a_large_frame_on_a_new_thread():
    found = []
    thread = threading.Thread(target=lambda: found.append(native.load().gpt2asm_large_frame()))
    thread.start()
    thread.join()
    assert found == [1]
