"""The model itself: each rule that it enforces, its threads, and its place in a child process."""

import ctypes
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpt2asm._host.memory import allocate
from kernels import native

from . import model
from .unit import PAIR, WIDE

pytestmark = pytest.mark.one_cpu

WORDS = model.OPS | {"clr": 32, "power 2": 33, "undefined": 34}  # places in amx_model_words


@pytest.fixture(autouse=True)
def enabled():
    with model.running():
        yield


def issue(word, operand=0):
    table = ctypes.addressof(ctypes.c_char.in_dll(native.load(), "amx_model_words"))
    ctypes.CFUNCTYPE(None, ctypes.c_uint64)(table + 8 * WORDS.get(word, word))(operand)


def violation_of(word, operand=0):
    issue("set")
    issue(word, operand)
    issue("clr")
    return model.take_violation()


@pytest.mark.parametrize("word", ["ldx", "ldy", "stx", "sty", "ldz", "stz"])
def test_a_misaligned_pair(word):
    memory = allocate(128)
    assert violation_of(word, PAIR | memory.ctypes.data + 128) is None
    assert violation_of(word, PAIR | memory.ctypes.data + 64) == "a misaligned pair"


@pytest.mark.parametrize("word", ["ldx", "stz", "fma32", "fma16"])
def test_an_operation_while_off(word):
    issue(word)
    assert model.take_violation() == "an operation while AMX is off"


def test_a_nested_set():
    assert violation_of("set") == "a nested set"


def test_clr_while_off():
    issue("clr")
    assert model.take_violation() == "clr while AMX is off"


def test_a_return_without_clr_on_any_thread():
    issue("set")
    assert model.take_violation() == "a return without clr"
    with ThreadPoolExecutor(1) as other:
        other.submit(issue, "set").result()
    assert model.take_violation() == "a return without clr"


@pytest.mark.parametrize("word", ["ldx", "ldy"])
def test_bits_that_differ_between_chips(word):
    memory = allocate(128)
    for bits in 1 << 60, 1 << 61, PAIR | 1 << 60, PAIR | 1 << 61:
        assert violation_of(word, bits | memory.ctypes.data) == "an operand bit that differs between chips"


def test_modes_that_are_not_implemented():
    shared = [27, 28, 29, *range(32, 39), *range(41, 48), 63]
    cases = [("fma32", 1 << bit) for bit in (*shared, 60, 61)]
    for case in *cases, *(("fma16", WIDE | 1 << bit) for bit in shared), ("fma16", 0):
        assert violation_of(*case) == "a mode that is not implemented", case


def test_instructions_that_are_not_implemented():
    for word in *(set(range(32)) - set(model.OPS.values())), "power 2":
        assert violation_of(word) == "an instruction that is not implemented", word


def test_each_thread_has_its_own_state():
    ones, out = np.ones(16, np.float32), np.zeros(16, np.float32)
    issue("set")
    issue("ldx", ones.ctypes.data)
    with ThreadPoolExecutor(1) as other:
        other.submit(lambda: (issue("set"), issue("clr"))).result()
    issue("stx", out.ctypes.data)
    issue("clr")
    assert out.all()


def test_a_fault_begins_when_it_is_told_to():
    outs = np.zeros((3, 16), np.float32)
    with model.running(model.Fault("wrong", "stx", after=2)):
        assert [violation_of("stx", out.ctypes.data) for out in outs] == [None] * 3
    assert outs.any(axis=1).tolist() == [False, False, True]


def test_lanes_with_a_zero_factor_are_not_useful():
    values = np.float32([1] * 3 + [0] * 13)
    model.take_counts()
    for word, operand in ("set", 0), ("ldx", values.ctypes.data), ("ldy", values.ctypes.data), ("fma32", 0):
        issue(word, operand)
    issue("clr")
    counts = {name: count for name, count in model.take_counts().items() if count}
    assert counts == {"ldx": 1, "ldy": 1, "fma32": 1, "lanes": 256, "useful": 9}


CHILD = """
import ctypes, os, sys
libc = ctypes.CDLL(None)
if sys.argv[1] == "catch":
    libc.signal(4, libc._exit)
table = ctypes.addressof(ctypes.c_char.in_dll(libc, "amx_model_words"))
for word in sys.argv[2:]:
    ctypes.CFUNCTYPE(None)(table + 8 * int(word))()
    os.write(1, b".")
"""


@pytest.mark.parametrize(
    ("handler", "last", "fault", "status"),
    [
        ("catch", "undefined", None, signal.SIGILL),
        ("default", "undefined", None, -signal.SIGILL),
        ("catch", "set", model.Fault("die", "set", after=2), signal.SIGILL),
        ("catch", "clr", None, 70),
    ],
)
def test_a_preloaded_model_stays_first_and_passes_real_faults_on(tmp_path, handler, last, fault, status):
    command = [sys.executable, "-S", "-c", CHILD, handler, *(str(WORDS[w]) for w in ("set", "clr", last))]
    environment = os.environ | model.preload_environment(fault)
    child = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, check=False)
    assert (child.stdout, child.returncode) == (b"..", status), child.stderr
