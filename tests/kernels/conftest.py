"""Fixtures that follow the table of backends, so that a new row is tested at once."""

import pytest

from gpt2asm._engine import cpu
from gpt2asm._engine.backends import BACKENDS


@pytest.fixture(params=BACKENDS, ids=lambda backend: backend.name)
def backend(request):
    """Each Backend in the table. In this folder it is the row itself, and not its name."""
    if missing := request.param.needs - cpu.features():
        pytest.skip(f"this CPU lacks {', '.join(sorted(missing))}")
    return request.param


@pytest.fixture(params=sorted({name for backend in BACKENDS for name in backend.tiles}))
def arithmetic(request, backend):
    """Each arithmetic that `backend` has tiles for."""
    if request.param not in backend.tiles:
        pytest.skip(f"the {backend.name} backend has no {request.param} tiles")
    return request.param
