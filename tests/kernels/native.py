"""The library built from tests/native/, and memory between guard pages."""

import ctypes
import functools
import math
import mmap
import os

import numpy as np
import pytest

from gpt2asm._host import library, memory, windows

SPOILT = {1: "a general register", 2: "a vector register", 4: "the stack pointer", 8: "the control register"}


def from_environment(name):
    return os.environ.get(name) or pytest.skip(f"{name} is not set: run the tests through nox")


@functools.cache
def load():
    return ctypes.CDLL(from_environment("GPT2A_TEST_NATIVE"))


def call_address(address, arguments, *, odd_mode=False):
    """Call through the shim of tests/native/shim.h, and return the function's result."""
    registers = (ctypes.c_uint64 * 7)(*arguments)
    flags = load().gpt2asm_checked_call(ctypes.c_void_p(address), registers, ctypes.c_uint64(odd_mode))
    if flags:
        raise AssertionError("spoilt " + " and ".join(what for flag, what in SPOILT.items() if flags & flag))
    return registers[0]


def checked_call(name, arguments, *, odd_mode=False):
    if windows.HERE:
        name, arguments = "enter_library", [library.address(name), *arguments]
    return call_address(library.address(name), arguments, odd_mode=odd_mode)


@functools.cache
def mprotect():
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return prototype(("mprotect", ctypes.CDLL(None)))


def forbid(address, size):
    if windows.HERE:
        no_access, before = 1, ctypes.byref(ctypes.c_uint32())
        assert windows.kernel32().VirtualProtect(
            ctypes.c_void_p(address), ctypes.c_size_t(size), no_access, before
        )
    else:
        assert mprotect()(address, size, 0) == 0


def guarded(shape, dtype, *, end):
    """An array whose "start" or "end" touches a page that can be neither read nor written."""
    count, page = math.prod(shape), mmap.PAGESIZE
    size = count * np.dtype(dtype).itemsize
    inside = size + -size % page
    pages = memory.map_pages(page + inside + page)
    base = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    for guard in base, base + page + inside:
        forbid(guard, page)
    offset = page + {"start": 0, "end": inside - size}[end]
    return np.frombuffer(pages, dtype, count, offset).reshape(shape)


ALLOCATORS = {end: functools.partial(guarded, end=end) for end in ("start", "end")}
