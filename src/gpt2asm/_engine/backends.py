"""The table of backends. Nothing else in the package knows one from another."""

from __future__ import annotations

from dataclasses import dataclass

from gpt2asm._engine import cpu, library
from gpt2asm._errors import InputError, UnsupportedError


@dataclass(frozen=True)
class Backend:
    """A set of kernels, and what a CPU needs to run it."""

    name: str
    needs: frozenset[str]  # CPU features
    suffix: str  # of its kernels' symbols
    tiles: dict[str, str]  # the exported Tiles for each arithmetic
    row_block: int  # the most rows in one item of a matmul: they stay in the L2 cache while panels go by
    proven: bool = True  # if not, it is used only after it gives its known answers: see _check/gate.py

    def kernel(self, name: str) -> int:
        """The address of a kernel."""
        return library.address(f"{name}_{self.suffix}")


_AVX2 = frozenset({"avx2", "fma", "f16c"})
_AVX512 = _AVX2 | {"avx512f", "avx512dq", "avx512bw", "avx512vl"}

# Fastest first.
BACKENDS = (
    Backend("avx512", _AVX512, "avx512", {"f32": "tiles_f32_avx512"}, row_block=96, proven=False),
    Backend("avx2", _AVX2, "avx2", {"f32": "tiles_f32_avx2"}, row_block=96),
    Backend("neon", frozenset({"neon"}), "neon", {"f32": "tiles_f32_neon"}, row_block=120),
)


def available_backends() -> list[Backend]:
    """The backends that this CPU can run, fastest first."""
    return [backend for backend in BACKENDS if backend.needs <= cpu.features()]


def choose_backend(name: str | None = None) -> Backend:
    """The backend of that name, or the fastest that this CPU has."""
    named = [backend for backend in BACKENDS if name in (None, backend.name)]
    if not named:
        raise InputError(f"unknown backend {name!r}: expected one of {', '.join(b.name for b in BACKENDS)}")
    for backend in named:
        if backend.needs <= cpu.features():
            return backend
    # NEON is on every arm64 CPU, so only an old x86-64 one can be left with no backend at all.
    what, needs = (f"the {name} backend", named[-1].needs) if name else ("gpt2asm", _AVX2)
    raise UnsupportedError(f"{what} needs {', '.join(sorted(needs - cpu.features()))}, which this CPU lacks")
