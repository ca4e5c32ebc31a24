"""The probe itself: a script, given the library's path, that tries each AMX instruction that the kernels use.

It prints each stage's name before running it, and ends with `passed` or `wrong`. A fault's signal becomes its
exit status. It imports only the standard library, so that it starts quickly under `python -I -S`.
"""

from __future__ import annotations

import ctypes
import mmap
import signal
import struct
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import product

FAULTS = [number for number in signal.Signals if number.name in ("SIGILL", "SIGBUS", "SIGSEGV")]
FIRST_STAGE, PASSED, WRONG = "set or clr", "passed", "wrong"

Program = list[tuple[int, int]]  # each op, and its operand; asm/arm64/amx/amx.h has the encoding

_LDX, _LDY, _STX, _STY, _LDZ, _STZ, _FMA32, _FMA16 = 0, 1, 2, 3, 4, 5, 12, 15
_PAIR = _WIDE = 1 << 62


class Unit:
    """Runs programs on given contents of X, Y and Z."""

    def __init__(self, library: str) -> None:
        prototype = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_size_t)
        self._execute = prototype(("gpt2asm_amx_execute", ctypes.CDLL(library)))
        self._memory = mmap.mmap(-1, 16384)  # aligned, as pairs must be
        self._address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))

    def run(self, loads: dict[int, bytes], program: Program, store: int = _STZ, size: int = 0) -> bytes:
        """Fill registers by pairs, as the kernels do; run the program; and return `size` stored bytes."""
        given = b"".join(loads.values())
        self._memory[: len(given) + size] = given + b"\xff" * size
        steps, place = [], self._address
        for load, data in loads.items():
            steps += [(load, _PAIR | n << 56 | place + 64 * n) for n in range(0, len(data) // 64, 2)]
            place += len(data)
        steps += program + [(store, n << 56 | place + 64 * n) for n in range(size // 64)]
        self._execute(b"".join(struct.pack("<QQ", *step) for step in steps), len(steps))
        return self._memory[len(given) : len(given) + size]


def _integers(count: int, bits: int) -> list[int]:
    """Scattered integers of both signs. Python sums their products exactly, and `_pack` then rounds once."""
    modulus = (1 << bits) - 1
    return [(n + bits) ** 3 * 2654435761 % modulus - modulus // 2 for n in range(count)]


def _pack(code: str, values: Iterable[int]) -> bytes:
    return b"".join(struct.pack(f"<{code}", value) for value in values)


def _copies(unit: Unit, load: int, store: int, size: int) -> bool:
    data = _pack("i", _integers(size // 4, 31))
    return unit.run({load: data}, [], store, size) == data


def _fma32(unit: Unit) -> bool:
    """Each tile, from other registers. The products are too long for a float, so they show an unfused sum."""
    x, y, z = _integers(128, 15), _integers(128, 14), _integers(1024, 24)
    loads = {_LDX: _pack("f", x), _LDY: _pack("f", y), _LDZ: _pack("f", z)}
    program = []
    for a, b in enumerate(reversed(range(8))):
        program.append((_FMA32, a % 4 << 20 | 64 * a << 10 | 64 * b))
        for i, j in product(range(16), repeat=2):
            place = 16 * (4 * j + a % 4) + i
            z[place] = int(ctypes.c_float(z[place] + x[16 * a + i] * y[16 * b + j]).value)
    return unit.run(loads, program, size=4096) == _pack("f", z)


def _fma16(unit: Unit) -> bool:
    """Halves with fp32 sums, whose even and odd lanes go to alternate rows."""
    x, y, z = _integers(256, 12), _integers(256, 11), _integers(1024, 24)
    loads = {_LDX: _pack("e", x), _LDY: _pack("e", y), _LDZ: _pack("f", z)}
    program = []
    for a, b in (0, 5), (7, 2):
        program.append((_FMA16, _WIDE | 64 * a << 10 | 64 * b))
        for i, j in product(range(32), repeat=2):
            z[16 * (2 * j + i % 2) + i // 2] += x[32 * a + i] * y[32 * b + j]  # under 2^24, so exact
    return unit.run(loads, program, size=4096) == _pack("f", z)


def _report(unit: Unit) -> Iterator[str]:
    yield FIRST_STAGE
    unit.run({}, [])
    stages: dict[str, Callable[[], bool]] = {
        "ldx or stx": lambda: _copies(unit, _LDX, _STX, 512),
        "ldy or sty": lambda: _copies(unit, _LDY, _STY, 512),
        "ldz or stz": lambda: _copies(unit, _LDZ, _STZ, 4096),
        "fma32": lambda: _fma32(unit),
        "fma16": lambda: _fma16(unit),
    }
    for name, is_right in stages.items():
        yield name
        if not is_right():
            yield WRONG
            return
    yield PASSED


def _exit_on_faults() -> None:
    """Leave no crash report. A handler in Python would return to the faulting instruction for ever."""
    libc = ctypes.CDLL(None)
    for number in FAULTS:
        libc.signal(number, libc["_exit"])
    signal.pthread_sigmask(signal.SIG_UNBLOCK, FAULTS)


if __name__ == "__main__":
    _exit_on_faults()
    for line in _report(Unit(sys.argv[1])):
        print(line, flush=True)
