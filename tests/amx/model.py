"""The AMX instruction model of tests/native/arm64/amx.c, in this process or in a child."""

import contextlib
import ctypes
import os
import platform
import sys
from typing import NamedTuple

import pytest

from kernels import native

OPS = {"ldx": 0, "ldy": 1, "stx": 2, "sty": 3, "ldz": 4, "stz": 5, "fma32": 12, "fma16": 15, "set": 17}
ON_A_MAC = sys.platform == "darwin" and platform.machine() == "arm64"
_KINDS = {"wrong": 1, "hang": 2, "die": 3}


class Fault(NamedTuple):
    """An instruction that is "wrong", or will "hang" or "die" of SIGILL, once it has run `after` times."""

    kind: str
    instruction: str = "fma32"
    after: int = 0  # counted in each process


def _numbers(fault):
    return (_KINDS[fault.kind], OPS[fault.instruction], fault.after) if fault else (0, 0, 0)


def require():
    """Skip the test unless the model can run here."""
    if (sys.platform, platform.machine()) != ("linux", "aarch64"):
        pytest.skip("the AMX model runs only on arm64 Linux")


def enable():
    """Have the model execute this process's AMX words from now on."""
    require()
    native.load().amx_model_enable()


def take_violation():
    """The first rule that was broken since the previous call, or None. No kernel may be running."""
    function = native.load().amx_model_take_violation
    function.restype = ctypes.c_char_p
    return message.decode() if (message := function()) else None


@contextlib.contextmanager
def running(fault=None):
    """Enable the model, with a fault for the length of the block. Fail if the block breaks a rule."""
    enable()
    inject = native.load().amx_model_inject
    inject(*map(ctypes.c_long, _numbers(fault)))
    try:
        yield
    finally:
        inject(*map(ctypes.c_long, _numbers(None)))
        violation = take_violation()
    assert violation is None, violation


def take_counts():
    """How often each instruction ran since the previous call, its "lanes", and the "useful" ones of those."""
    counts = (ctypes.c_uint64 * 34).in_dll(native.load(), "amx_model_counts")
    taken = {name: counts[op] for name, op in (OPS | {"lanes": 32, "useful": 33}).items() if name != "set"}
    counts[:] = [0] * len(counts)
    return taken


def preload_environment(fault=None):
    """The variables that put the model into a child Python and its children. A violation ends them."""
    require()
    path = native.from_environment("GPT2A_TEST_NATIVE")
    emulated = "GPT2A_QEMU_CPU" in os.environ  # then only the guest may load it
    preload = {"QEMU_SET_ENV": f"LD_PRELOAD={path}"} if emulated else {"LD_PRELOAD": path}
    return preload | {"GPT2A_TEST_AMX": " ".join(map(str, _numbers(fault)))}
