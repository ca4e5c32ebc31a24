"""Asks a child process whether AMX works, and remembers its verdict."""

from __future__ import annotations

import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpt2asm._dispatch import verdicts
from gpt2asm._dispatch.amx import child
from gpt2asm._host import cpu, library

TIMEOUT = 20.0  # seconds
RETRY = 3600.0  # seconds for which a time-out stands, since the machine may only have been busy


class Verdict(NamedTuple):
    """What the probe found."""

    fault: str | None  # why AMX may not be used
    broken: bool = False  # there is a unit, but it is not what the kernels take it for
    expires: float | None = None  # in seconds since the epoch

    def __str__(self) -> str:
        return self.fault or "its probe passed"


def verdict() -> Verdict:
    """The remembered verdict, or else a new one."""
    return remembered() or renew()


def remembered() -> Verdict | None:
    """What is known with no probe."""
    if "neon" not in cpu.features():
        return Verdict("this is not an arm64 CPU")
    with suppress(TypeError):
        found = Verdict(**verdicts.recall(_path()))
        if found.expires is None or time.time() < found.expires:
            return found
    return None


def renew() -> Verdict:
    """Run the probe, and remember the verdict if the cache can be written."""
    if "neon" not in cpu.features():
        return Verdict("this is not an arm64 CPU")
    found = _run()
    if found.expires != 0:
        verdicts.remember(_path(), found._asdict())
    return found


def _path() -> Path:
    return verdicts.path("amx")


def _run() -> Verdict:
    # A frozen application's executable would start the application again.
    if not sys.executable or getattr(sys, "frozen", False):
        return Verdict("there is no Python to run its probe", expires=0)
    command = [sys.executable, "-I", "-S", child.__file__, str(library.PATH)]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT, check=False
        )
    except subprocess.TimeoutExpired as error:
        where = f" at {stages[-1]}" if (stages := _stages(error.stdout)) else ""
        return Verdict(f"its probe hung{where}", bool(stages), time.time() + RETRY)
    except OSError as error:
        return Verdict(f"its probe could not start {sys.executable}: {error.strerror}", expires=0)
    return _interpret(_stages(done.stdout), done.returncode)


def _stages(output: bytes | None) -> list[str]:
    """The child's lines, or none if it is not the probe that wrote them."""
    lines = (output or b"").decode(errors="replace").splitlines()
    return lines if lines[:1] == [child.FIRST_STAGE] else []


def _interpret(stages: list[str], status: int) -> Verdict:
    if not stages:
        return Verdict(f"{sys.executable} did not run its probe (exit status {status})", expires=0)
    if status == 0 and stages[-1] == child.PASSED:
        return Verdict(None)
    if stages[-1] == child.WRONG:
        return Verdict(f"its probe got a wrong answer from {stages[-2]}", broken=True)
    if abs(status) not in child.FAULTS:  # something else ended it
        return Verdict(f"its probe died at {stages[-1]} (exit status {status})", expires=0)
    if stages == [child.FIRST_STAGE] and abs(status) == signal.SIGILL:
        return Verdict("this CPU has no such unit (its probe got SIGILL)")
    return Verdict(f"its probe died of {signal.Signals(abs(status)).name} at {stages[-1]}", broken=True)
