"""The kernels of a block: the C model's bits, which lie within each header's bound of float64."""

import math

import numpy as np
import pytest

from gpt2asm._check import cases
from gpt2asm._check.rig import Rig

from . import model
from .answers import expected
from .compare import ROUNDING, doubles, matches, within

ROWS = [*range(1, 14), 17]  # either side of one tile and of two, up to the tallest
GELU_CURVES = {  # each form is x / 2 * (1 + curve(x))
    "gelu": lambda x: np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)),
    "gelu_erf": lambda x: np.vectorize(math.erf)(x / math.sqrt(2)),
}


def test_embed(backend):
    for rows, channels in (1, 1), (2, 63), (3, 64), (7, 65), (5, 768):
        case = cases.Embed(rows, channels)
        out = model.embed(**case.inputs)
        matches(backend, case, out=out)
        wte, wpe = doubles(case, "wte", "wpe")
        exact = wte[case.inputs["tokens"]] + wpe[case.inputs["positions"]]
        within(out, exact, ROUNDING * abs(exact), case)


def test_layernorm(backend):
    for case in (
        *(cases.Layernorm(1 + n % 4, n) for n in (1, 15, 16, 17, 63, 64, 65, 768, 1600)),
        cases.Layernorm(3, 100, centre=1000.0),  # which a variance from the mean square would get wrong
        cases.Layernorm(2, 48, centre=3.0, reach=0.0),
        cases.Layernorm(2, 48, centre=0.0, reach=2.0**-8, epsilon=1e-3),
    ):
        out = model.layernorm(**case.inputs, epsilon=case.epsilon)
        matches(backend, case, out=out)
        x, gain, bias = doubles(case, "x", "gain", "bias")
        centred, deviation = x - x.mean(1, keepdims=True), np.sqrt(x.var(1, keepdims=True) + case.epsilon)
        size = abs(gain) * (abs(centred) + abs(x).mean(1, keepdims=True)) / deviation + abs(bias)
        within(out, centred / deviation * gain + bias, (case.channels / 16 + 10) * ROUNDING * size, case)


def test_rmsnorm(backend):
    for case in (
        *(cases.RmsNorm(1 + n % 4, n) for n in (1, 15, 16, 17, 63, 64, 65, 576)),
        cases.RmsNorm(3, 100, centre=1000.0),
        cases.RmsNorm(2, 48, centre=0.0, reach=2.0**-8, epsilon=1e-3),
    ):
        matches(backend, case, **(found := expected(case)))
        x, gain = doubles(case, "x", "gain")
        exact = x / np.sqrt((x * x).mean(1, keepdims=True) + case.epsilon) * gain
        within(found["out"], exact, (case.channels / 32 + 8) * ROUNDING * abs(exact), case)


def test_swiglu(backend):
    every_magnitude = cases.Swiglu(2, 288)
    magnitudes = [0, np.finfo(np.float32).max, *(1.37 * 2.0**power for power in range(-149, 128))]
    every_magnitude.inputs["gates"][:, : len(magnitudes)] = [magnitudes, np.negative(magnitudes)]
    for case in (
        cases.Swiglu(1, 16),
        cases.Swiglu(7, 32),
        cases.Swiglu(3, 80),
        cases.Swiglu(8, 192, 32.0),
        every_magnitude,
    ):
        matches(backend, case, **(found := expected(case)))
        gates, values = doubles(case, "gates", "values")
        exact = gates / 2 * (1 + np.tanh(gates / 2)) * values
        within(found["out"], exact, 3e-7 * np.maximum(abs(gates), 1), case)


def test_store(backend):
    for columns in 1, 7, 15, 16, 17, 63, 64, 65, 384:
        case = cases.Output("store", 1 + columns % 3, columns)
        case.inputs["sums"][0, 0] = -0.0
        matches(backend, case, out=case.inputs["sums"])
        case = cases.Output("store", 1 + columns % 3, columns, offsets=True)
        matches(backend, case, **expected(case))


@pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan])
def test_store_raises_its_alarm_for_any_result_that_is_not_finite(backend, bad):
    for column in range(35):
        case = cases.Output("store", 2, 35)
        case.inputs["sums"][column % 2, column] = bad
        assert case.run(Rig(backend))["alarm"] == 1
    case = cases.Output("store", 2, 35)
    case.inputs["sums"][:] = np.finfo(np.float32).max
    assert "alarm" not in case.run(Rig(backend))


def test_residual(backend):
    for rows, columns in (1, 16), (2, 48), (7, 64), (3, 80):
        case = cases.Output("residual", rows, columns)
        out = model.residual(case.inputs["old"], case.inputs["sums"])
        matches(backend, case, out=out)
        exact = sum(doubles(case, "old", "sums"))
        within(out, exact, ROUNDING * abs(exact), case)


def check_gelu(backend, case):
    out = model.gelu(case.inputs["sums"], case.kernel)
    matches(backend, case, out=out)
    (x,) = doubles(case, "sums")
    exact = x / 2 * (1 + GELU_CURVES[case.kernel](x))
    within(out, exact, 3e-7 * np.maximum(abs(x), 1), case)


@pytest.mark.parametrize("form", GELU_CURVES)
def test_gelu(backend, form):
    for shape in (1, 16), (2, 48), (7, 64), (3, 80), (32, 384, 4.0), (8, 384, 16.0):
        check_gelu(backend, cases.Output(form, *shape))


@pytest.mark.parametrize("form", GELU_CURVES)
def test_gelu_at_every_magnitude(backend, form):
    case = cases.Output(form, 2, 288)
    magnitudes = [0, np.finfo(np.float32).max, *(1.37 * 2.0**power for power in range(-149, 128))]
    case.inputs["sums"][:, : len(magnitudes)] = [magnitudes, np.negative(magnitudes)]
    check_gelu(backend, case)
