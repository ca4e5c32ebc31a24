"""What is particular to the SME2 matmuls. tests/kernels/ runs them too, as it does every Scheme."""

import ctypes
import threading
from dataclasses import dataclass

import numpy as np
import pytest

from gpt2asm._check.linear import Convert, Matmul
from gpt2asm._check.rig import Rig
from gpt2asm._engine.backends import SME2
from gpt2asm._host import library
from gpt2asm._host.library import pointer
from kernels import native
from kernels.answers import expected
from kernels.compare import matches, same_bits

from .hazards import linux, needs_the_unit, own_za, vector_bytes

pytestmark = needs_the_unit

NEVER = 2**64 - 1  # the end of a lease that does not run out


@pytest.fixture(params=["fp32", "int8"])
def scheme(request):
    return SME2.schemes[request.param]


def check(case):
    matches(SME2, case, **expected(case))


@pytest.mark.parametrize("rows", [15, 16, 17, 31, 32, 33, 48, 49, 65])
def test_either_side_of_a_strip_and_of_a_square(scheme, rows):
    for columns in (32, 33, 97) if rows % 16 == 1 else (96,):
        check(Matmul(scheme, rows, columns, 64, column=64 * (rows % 2)))


def test_converting_several_bands(scheme):
    check(Convert(scheme, 70, 128))


def test_denormals_are_kept():
    case = Matmul(SME2.schemes["fp32"], 17, 32, 64)
    case.inputs["x"] *= np.float32(2**-130)
    case.inputs["bias"][:] = 0
    assert expected(case)["out"].any()
    check(case)


def test_it_leaves_streaming_mode_and_raises_no_flag(scheme):
    """Only int8's arithmetic on NEON may be inexact."""
    state = (ctypes.c_uint64 * 2)()

    def call(name, arguments):
        registers = (ctypes.c_uint64 * 6)(*arguments)
        native.load().gpt2asm_state_after(registers, ctypes.c_void_p(library.address(name)), state)

    Matmul(scheme, 17, 32, 64).run(Rig(SME2, call=call))
    assert list(state) == [0x10 if scheme.recipe.quantised else 0, 0]


@pytest.mark.parametrize("block", [{}, {"slices": 5}, {"slices": 0}, {"buffer": False}], ids=str)
def test_a_callers_za_is_saved(scheme, block):
    case = Matmul(scheme, 17, 32, 64)
    with own_za(**block) as za:
        out = case.run(Rig(SME2, call=native.checked_call))["out"]
    assert za.saved
    same_bits(out, expected(case)["out"])


def test_a_lazy_save_of_an_unknown_kind_is_left_alone(scheme):
    with own_za(reserved=1) as za:
        check(Matmul(scheme, 35, 80, 128))
    assert not za.saved


@linux
@pytest.mark.parametrize("length", [16, 32, 128, 256])
def test_a_thread_that_has_changed_its_vectors(scheme, length):
    with vector_bytes(length):
        check(Matmul(scheme, 35, 80, 128))


@dataclass(frozen=True)
class Fed(Matmul):
    """`feeders` has the words of a Feeders."""

    def arguments(self, rig):
        args, first = super().arguments(rig)
        args.feeders = pointer(self.inputs["feeders"])
        return args, first


def fed(scheme, *leases):
    case = Fed(scheme, 17, 32, 64)
    case.inputs["feeders"] = np.array([len(leases), *leases, 0], np.uint64)
    return case


@pytest.mark.parametrize(("before", "after"), [((0, 0), [0, 0]), ((NEVER, 1), [NEVER, 0])])
def test_it_takes_a_lease_that_is_free_or_has_run_out(scheme, before, after):
    case = fed(scheme, *before)
    check(case)
    assert case.inputs["feeders"][1:-1].tolist() == after


def test_it_waits_for_a_lease(scheme):
    case, found = fed(scheme, NEVER, NEVER), {}
    thread = threading.Thread(target=lambda: found.update(case.run(Rig(SME2))), daemon=True)
    thread.start()
    thread.join(1)
    assert thread.is_alive()
    case.inputs["feeders"][2] = 0
    thread.join()
    same_bits(found["out"], expected(case)["out"])
