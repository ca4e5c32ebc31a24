"""How the tests run a case, and the two ways in which they judge it."""

import numpy as np

from gpt2asm._check.rig import Rig

from .native import ALLOCATORS, checked_call

ROUNDING = 2.0**-24  # the greatest relative error of one operation in fp32


def same_bits(found, wanted, label=""):
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), label
    if found.tobytes() != wanted.tobytes():
        bits = f"u{found.itemsize}"
        places = np.argwhere(found.view(bits) != wanted.view(bits))
        first = tuple(places[0].tolist())
        raise AssertionError(f"{label}: {len(places)} differ; at {first}, {found[first]} != {wanted[first]}")


def within(found, exact, bound, label=""):
    error = np.abs(found - exact)
    assert (error <= bound).all(), f"{label}: over the bound by {np.max(error - bound)}"


def matches(backend, case, **wanted):
    """Run a case through the shim, with guard pages at each end in turn. Any padding must be zeros."""
    for end, allocate in ALLOCATORS.items():
        found = case.run(Rig(backend, allocate, checked_call))
        if "padding" in found:
            assert not found.pop("padding").any(), case
        assert found.keys() == wanted.keys()
        for name, array in wanted.items():
            same_bits(found[name], array, f"{name} of {case}, guarded at the {end}")


def doubles(case, *names):
    return [case.inputs[name].astype(np.float64) for name in names]
