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

    def kernel(self, name: str) -> int:
        """The address of a kernel."""
        return library.address(f"{name}_{self.suffix}")


# Fastest first.
BACKENDS = (Backend("neon", frozenset({"neon"}), "neon", {"f32": "tiles_f32_neon"}, row_block=120),)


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
    missing = ", ".join(sorted(named[-1].needs - cpu.features()))
    raise UnsupportedError(f"the {named[-1].name} backend needs {missing}, which this CPU lacks")
