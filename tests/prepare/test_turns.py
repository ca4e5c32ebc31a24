"""Loads that start together on a cold cache: one builds, and the others wait."""

import io
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import gpt2asm
from gpt2asm import _cache, _load
from gpt2asm._cache import turns
from support.systems import WINDOWS, needs_fork

pytestmark = pytest.mark.portable

KEY = _cache.Key("model", "fp32", "first")

HOLDER = """
import os, sys, numpy
from gpt2asm import _cache
key = _cache.Key("model", "fp32", "first")
def build():
    if sys.argv[1] != "alone" and os.fork() == 0:
        print("building", flush=True)
        if sys.argv[1] == "loading child":
            print(*_cache.arrays(key, {"child's": numpy.ones(1)}.items), flush=True)
        else:
            os.read(0, 1)
        os._exit(0)
    if sys.argv[1] == "alone":
        print("building", flush=True)
    os.read(0, 1)
    yield "holder's", numpy.ones(1)
_cache.arrays(key, build)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, no_race):
    monkeypatch.setenv("GPT2A_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@contextmanager
def holder(kind="alone"):
    """A process that is building KEY's entry, and finishes when its input is closed."""
    command = [sys.executable, "-c", HOLDER, kind]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "building\n"
        yield process


def fetch():
    return list(_cache.arrays(KEY, {"mine": np.ones(1)}.items))


def test_six_processes_calibrate_and_pack_once(checkpoint, folder):
    script = """
import sys, time, filelock, gpt2asm
from gpt2asm._cache import store
def slowly(*arguments, write=store.write):
    print("wrote")
    time.sleep(0.3)
    write(*arguments)
store.write = slowly
print("ready", flush=True)
sys.stdin.read()
print(gpt2asm.load(sys.argv[1], precision="int8", threads=1).logits([1]).tobytes().hex())
"""
    command = [sys.executable, "-c", script, checkpoint]
    six = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(6)]
    assert [process.stdout.readline().strip() for process in six] == [b"ready"] * 6
    for process in six:
        process.stdin.close()
    outputs = []
    for process in six:
        with process:
            outputs.append(process.stdout.read().split())
    assert sorted(lines.count(b"wrote") for lines in outputs) == [0, 0, 0, 0, 0, 2]
    assert len({lines[-1] for lines in outputs}) == 1
    assert [path.suffix for path in folder.iterdir()] == [".gpt2asm"] * 2


def test_six_threads_build_once():
    calls, start = [], threading.Barrier(6)

    def build():
        calls.append(time.sleep(0.2))
        yield "mine", np.ones(1)

    def load(_):
        start.wait()
        return list(_cache.arrays(KEY, build))

    with ThreadPoolExecutor(6) as threads:
        assert (list(threads.map(load, range(6))), len(calls)) == ([["mine"]] * 6, 1)


@pytest.mark.parametrize("kind", ["alone", pytest.param("idle child", marks=needs_fork)])
def test_a_killed_builder_blocks_nobody(folder, monkeypatch, kind):
    monkeypatch.setattr(turns, "_PATIENCE_SECONDS", 20)
    with holder(kind) as process:
        monkeypatch.setattr(turns, "_announce", lambda _: process.kill())
        began = time.monotonic()
        assert (fetch(), process.wait(10)) == (["mine"], 1 if WINDOWS else -signal.SIGKILL)
        assert time.monotonic() - began < 20
    assert len(list(folder.iterdir())) == 1


@needs_fork
def test_a_child_forked_during_a_build_gets_its_result():
    with holder("loading child") as process:
        assert process.communicate(timeout=60)[0] == "holder's\n"


@pytest.mark.parametrize("terminal", [True, False])
def test_ctrl_c_ends_a_wait_which_only_a_terminal_is_told_of(monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    with holder(), monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", screen)
        patch.setattr(time, "sleep", lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            fetch()
    assert screen.getvalue() == "waiting for another load to prepare model (fp32)\n" * terminal
    assert fetch() == ["holder's"]


def test_clearing_removes_only_the_lock_of_a_dead_builder(folder):
    with holder() as process:
        assert (_cache.entries(), _cache.clear(), len(list(folder.glob(".*.lock")))) == ([], [], 1)
        process.kill()
    assert (_cache.clear(), list(folder.iterdir())) == ([], [])


def test_a_load_that_waits_has_not_read_the_tokenizer(checkpoint, monkeypatch):
    def wait(*_):
        raise KeyboardInterrupt

    monkeypatch.delattr(_load, "open_tokenizer")
    monkeypatch.setattr(turns, "_take", wait)
    with pytest.raises(KeyboardInterrupt):
        gpt2asm.load(checkpoint, precision="int8")
