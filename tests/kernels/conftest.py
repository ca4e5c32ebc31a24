"""Runs a test for each `backend` in the table, and for each `arithmetic` that the backend has tiles for."""

import pytest

from gpt2asm._engine import cpu
from gpt2asm._engine.backends import BACKENDS


def _marks(backend):
    missing = ", ".join(sorted(backend.needs - cpu.features()))
    return pytest.mark.skipif(bool(missing), reason=f"this CPU lacks {missing}")


def pytest_generate_tests(metafunc):
    if "arithmetic" in metafunc.fixturenames:
        pairs = [pytest.param(b, a, id=f"{b.name}-{a}", marks=_marks(b)) for b in BACKENDS for a in b.tiles]
        metafunc.parametrize(("backend", "arithmetic"), pairs)
    elif "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", [pytest.param(b, id=b.name, marks=_marks(b)) for b in BACKENDS])
