"""The executor: pausing, resuming, and the caller's registers."""

import numpy as np
import pytest

from gpt2asm._engine.plan import matmul_operands
from gpt2asm._engine.pool import Pool
from gpt2asm._engine.steps import Plan, Step
from gpt2asm._host import library
from gpt2asm._host.library import struct
from gpt2asm._host.memory import allocate_rows, row_floats
from gpt2asm._prepare.pack import panels

from . import model
from .compare import same_bits
from .native import checked_call

ROWS, WIDTH, STEPS = 11, 192, 4
ITEMS = 4 * 3  # in each step


def residual_plan(backend):
    """Steps of a += b @ w and b += a @ w in turn, so an item lost, repeated or early changes the bits.

    Returns the plan, the buffers, and what they must come to hold.
    """
    random = np.random.default_rng(0)
    weight = random.standard_normal((WIDTH, WIDTH), np.float32) / 16
    bias = random.standard_normal(WIDTH, np.float32)
    wanted = random.standard_normal((2, ROWS, WIDTH), np.float32)
    buffers = allocate_rows(2 * ROWS, WIDTH).reshape(2, ROWS, -1)[..., :WIDTH]
    buffers[...] = wanted
    packed, stride = np.ascontiguousarray(panels(weight)), buffers.strides[1]
    grid = struct("Grid", rows=ROWS, row_block=3, columns=WIDTH, column_block=64)
    steps = []
    for turn in range(STEPS):
        out, source = turn % 2, 1 - turn % 2
        wanted[out] = model.residual(wanted[out], model.matmul(wanted[source], weight, bias))
        matmul = struct(
            "Matmul",
            tiles=library.address(backend.tiles["f32"]),
            **matmul_operands(buffers[source], packed, bias),
        )
        calls = [("matmul", matmul), ("residual", struct("Output", out=buffers[out], stride=stride))]
        steps.append(Step("add", grid, calls))
    steps.insert(1, Step("nothing", struct("Grid", rows=0, row_block=1, columns=1, column_block=1), calls))
    return Plan(steps, backend), buffers, wanted


@pytest.mark.parametrize("patient", [True, False], ids=["spinning", "sleeping"])
@pytest.mark.parametrize("threads", [1, 2, 3, 4])
def test_pausing_after_every_item_changes_nothing(backend, threads, patient):
    plan, buffers, wanted = residual_plan(backend)
    pool, places = Pool(threads, 3 * row_floats(64)), []
    assert pool.threads == threads
    pool.state.slice = 0
    pool.state.patience *= patient
    resume = pool._resume

    def watched(address):
        if paused := resume(address):
            places.append((pool.state.step, pool.state.item))
        return paused

    pool._resume = watched
    pool.run(plan.address)
    pool.close()
    same_bits(buffers, wanted)
    assert places == sorted(set(places))
    assert len(places) >= (STEPS * ITEMS if threads == 1 else STEPS)


@pytest.mark.parametrize("threads", [1, 3])
def test_the_callers_registers_and_rounding_mode_neither_matter_nor_change(backend, threads):
    plan, buffers, wanted = residual_plan(backend)
    pool = Pool(threads, 3 * row_floats(64))
    pool.state.step, pool.state.slice = plan.address, 0
    while checked_call("pool_run", [library.pointer(pool.state)], odd_mode=True) & 0xFFFFFFFF:
        pass
    pool.close()
    same_bits(buffers, wanted)
