"""The AMX kernels, alone and in whole passes, give the bits of NEON and of the C model."""

import functools
from contextlib import closing, contextmanager

import numpy as np
import pytest

from gpt2asm._check.linear import Matmul
from gpt2asm._engine import Engine, Piece, Runtime
from gpt2asm._engine.backends import choose_backend
from gpt2asm._prepare.pack import pack
from kernels import model as arithmetic
from kernels.compare import matches, same_bits
from kernels.forward import forward
from support.tiny import FAMILIES, random_weights

from . import model, unit

WEIGHTS = random_weights(vocab_size=401, context_length=65, n_layer=1, n_embd=40)  # ragged everywhere
IDS = [(7 * i * i + 3) % 401 for i in range(66)]
ON_NEON = {"amx": "fp32", "amx16": "fp16"}  # plain NEON's fp16 is wide
plain_matmul = arithmetic.matmul


@pytest.fixture(autouse=True)
def amx():
    with unit.available():
        yield


def mixed_matmul(mix, x, weight, bias, arithmetic="f32"):
    """In fp16, a strip of 32 channels is narrow if `mix` percent of the strips so far reaches a new whole."""
    wide = plain_matmul(x, weight, bias, arithmetic)
    if mix and arithmetic == "f16":
        strips = np.arange(len(bias)) // 32
        narrow = (strips + 1) * mix // 100 > strips * mix // 100
        wide[:, narrow] = plain_matmul(x, weight[:, narrow], bias[narrow], "narrow")
    return wide


@contextmanager
def engine(backend, precision, threads, weights=WEIGHTS):
    with closing(Runtime(backend, threads)) as runtime:
        yield Engine(pack(weights, backend, precision), runtime)


def logits(backend, precision, rows, threads):
    with engine(backend, precision, threads) as made:
        return made.logits([Piece(IDS[:rows])], range(rows))


@functools.cache
def on_neon(precision):
    """No row depends on a later one, so this serves for every length."""
    return logits(choose_backend("neon"), ON_NEON[precision], 65, 1)


@pytest.mark.parametrize(
    ("precision", "mix", "shapes"),
    [
        ("amx", 0, [(16, 32, 64, 64), (17, 49, 128, 0), (33, 1, 64, 0), (1, 16, 1280, 0)]),
        ("amx16", 0, [(32, 32, 64, 64), (33, 49, 128, 0), (1, 16, 1280, 0)]),
        ("amx16", 25, [(7, 64, 128, 64), (33, 128, 64, 0)]),
        ("amx16", 100, [(13, 17, 128, 0)]),
    ],
)
def test_kernels_through_the_shim_between_guard_pages(precision, mix, shapes):
    backend = unit.backend(mix)
    scheme = backend.schemes[precision]
    for shape in shapes:
        for case in Matmul(scheme, *shape), Matmul(scheme.few, min(shape[0], 4), *shape[1:]):
            operands = (case.inputs[name] for name in ("x", "weight", "bias"))
            wanted = mixed_matmul(mix, *operands, "f32" if precision == "amx" else "f16")
            matches(backend, case, out=wanted[:, case.column :])


@pytest.mark.parametrize(
    ("rows", "threads"),
    [(1, 4), (2, 1), (15, 3), (16, 2), (17, 1), (31, 4), (32, 1), (33, 3), (63, 2), (64, 4), (65, 1)],
)
@pytest.mark.parametrize("precision", ON_NEON)
def test_a_pass_has_neons_bits(precision, rows, threads):
    same_bits(logits(unit.backend(), precision, rows, threads), on_neon(precision)[:rows])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("precision", ON_NEON)
def test_the_other_families_have_neons_bits(precision, family):
    weights, job = random_weights(vocab_size=401, **FAMILIES[family]), ([Piece(IDS[:17])], range(17))
    with (
        engine(unit.backend(), precision, 2, weights) as ours,
        engine(choose_backend("neon"), ON_NEON[precision], 1, weights) as neon,
    ):
        same_bits(ours.logits(*job), neon.logits(*job))


@pytest.mark.parametrize("precision", ON_NEON)
def test_scores_of_few_and_of_many_picks_have_neons_bits(precision):
    with (
        engine(unit.backend(), precision, 2) as ours,
        engine(choose_backend("neon"), ON_NEON[precision], 1) as neon,
    ):
        for picks in [17], range(1, 18):
            job = [Piece(IDS[:11]), Piece(IDS[11:18], 16)], picks, IDS[: len(picks)]
            for found, wanted in zip(ours.score(*job), neon.score(*job), strict=True):
                same_bits(found, wanted)


@pytest.mark.parametrize(("mix", "rows", "threads"), [(10, 16, 1), (25, 33, 3), (50, 17, 2), (100, 16, 4)])
def test_a_mixed_pass_has_the_c_models_bits(monkeypatch, mix, rows, threads):
    backend = unit.backend(mix)
    monkeypatch.setattr(arithmetic, "matmul", functools.partial(mixed_matmul, mix))
    wanted = forward(WEIGHTS, IDS[:rows], "f16")[0]
    assert (wanted != on_neon("amx16")[:rows]).any()
    for count in rows, 5:
        same_bits(logits(backend, "amx16", count, threads), wanted[:count])
    if mix == 25:
        same_bits(logits(unit.backend(mix, 50), "amx16", rows, 1), wanted)


@pytest.mark.parametrize("precision", ON_NEON)
def test_a_background_share_changes_no_bit(precision):
    with engine(unit.backend(background=50), precision, 1) as made:
        same_bits(made.logits([Piece(IDS[:33])], range(33)), on_neon(precision)[:33])
        assert any(grid.background_items for grid in made._grids._grids.values())


@pytest.mark.one_cpu
@pytest.mark.parametrize(("precision", "instruction"), [("amx", "fma32"), ("amx16", "fma16")])
def test_a_pass_of_64_tokens_wastes_few_lanes_and_few_loads(precision, instruction):
    """As in GPT-2, the widths are multiples of 64, and the vocabulary is 17 more than one."""
    model.require()
    weights = random_weights(vocab_size=465, n_layer=1, n_head=1, n_embd=64)
    with engine(unit.backend(), precision, 4, weights) as made:
        model.take_counts()
        made.logits([Piece(IDS[:64])], range(64))
    counts, needed = model.take_counts(), 64 * (12 * 64 * 64 + 64 * 465)
    print(precision, counts)
    assert 0.95 * counts["lanes"] <= counts["useful"] <= needed <= counts["lanes"]
    assert counts["ldx"] + counts["ldy"] <= {"fma32": 0.55, "fma16": 1}[instruction] * counts[instruction]
