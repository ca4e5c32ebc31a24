"""Packed models share one pool and one lock, and a cursor outlives the calls between its steps."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import gpt2asm
from gpt2asm._engine import Cursor, Draws, Engine, Piece, Runtime, choose_backend
from gpt2asm._prepare.pack import pack
from support import tiny

pytestmark = pytest.mark.one_cpu

BACKEND = choose_backend()
IDS = list(range(5, 25))


@pytest.fixture(scope="module")
def packed(weights):
    """Two models that differ in precision, and in the scratch that they need."""
    longer = tiny.random_weights(context_length=2048, n_layer=1, n_embd=16, seed=1)
    return pack(weights, BACKEND), pack(longer, BACKEND, "fp16")


@pytest.fixture
def engines(packed):
    with closing(Runtime(BACKEND, 2)) as runtime:
        yield [Engine(model, runtime) for model in packed]


def bits(engine):
    return engine.logits([Piece(IDS)], range(len(IDS))).tobytes()


def cursor(engine, prompt=IDS, slots=64):
    return Cursor(engine, [Piece(prompt)], engine.new_cache(slots), Draws())


def test_two_models_on_one_pool_give_their_own_bits(packed, engines):
    alone = []
    for model in packed:
        with closing(Runtime(BACKEND, 1)) as runtime:
            alone.append(bits(Engine(model, runtime)))
    assert engines[0].runtime.pool is engines[1].runtime.pool
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(bits, engines * 6)) == alone * 6


def test_two_models_share_one_lock_and_close_together(engines):
    first, second = engines
    with pytest.raises(gpt2asm.Error, match="already in a call"):
        first.runtime.in_turn(bits, second)
    first.runtime.close()
    with pytest.raises(gpt2asm.Error, match="closed"):
        bits(second)


def test_cursors_take_turns_with_each_other_and_with_passes(engines):
    def cursors():
        return [cursor(engines[0]), cursor(engines[0], IDS[:3]), cursor(engines[1])]

    coins = [[0.3], [0.9], [0.5], [0.1], [0.7], [0.6]]
    apart = [[each.step(coin) for coin in coins] for each in cursors()]
    together, drawn = cursors(), [[], [], []]
    for start in 0, 3:
        for each, tokens in zip(together, drawn, strict=True):
            tokens += map(each.step, coins[start : start + 2])
            bits(engines[0])
            tokens.append(each.step(coins[start + 2]))
    assert drawn == apart


def test_a_cursor_stops_at_the_end_of_its_cache(engines):
    nearly_full = cursor(engines[0], IDS[:13], slots=16)
    for _ in range(4):
        nearly_full.step([0.5])
    with pytest.raises(gpt2asm.Error, match="does not fit"):
        nearly_full.step([0.5])
