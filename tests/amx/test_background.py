"""Background workers take only the items that a grid offers them."""

import time

import numpy as np
import pytest

from gpt2asm._engine.backends import choose_backend
from gpt2asm._engine.plan import matmul_operands
from gpt2asm._engine.pool import Pool
from gpt2asm._engine.steps import Plan, Step
from gpt2asm._host import cpu, library
from gpt2asm._host.library import struct
from gpt2asm._host.memory import allocate, allocate_rows, row_floats

pytestmark = pytest.mark.skipif("neon" not in cpu.features(), reason="only arm64 has background workers")

ITEMS, ROWS, DEPTH = 16, 8, 256


@pytest.mark.parametrize("offered", [0, ITEMS // 2])
def test_background_workers_take_only_what_is_offered(offered):
    """Item n leaves n + 1 in its worker's scratch. Items go in order, so that shows the highest it took."""
    backend, bias = choose_backend("neon"), np.repeat(np.arange(1, ITEMS + 1, dtype=np.float32), 64)
    operands = matmul_operands(allocate_rows(ROWS, DEPTH), allocate((4 * ITEMS, DEPTH, 16)), bias)
    args = struct("Matmul", tiles=library.address(backend.tiles["f32"]), **operands)
    grid = struct(
        "Grid", rows=ROWS, row_block=ROWS, columns=len(bias), column_block=64, background_items=offered
    )
    plan, pool = Plan([Step("mark", grid, [("matmul", args)])], backend), Pool(1, ROWS * row_floats(64), 2)
    leader, *others = (worker["scratch"] for worker in pool.state.referents.referents)
    highest, deadline = [], time.monotonic() + 60
    while len(highest) < 5 or (offered and not any(highest) and time.monotonic() < deadline):
        pool.run(plan.address)
        highest.append(max(scratch[0] for scratch in others))
        assert leader[0] == ITEMS
    pool.close()
    assert bool(offered) <= max(highest) <= offered
