"""The cases of the AMX backend. Only the few-row ones may run before its probe has passed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpt2asm._check import answers, linear
from gpt2asm._check.answers import Failure
from gpt2asm._check.case import Case
from gpt2asm._check.measures import TargetLogit
from gpt2asm._check.rig import Rig
from gpt2asm._check.whole_pass import WholePass
from gpt2asm._engine import Backend
from gpt2asm._engine.backends import Scheme, amx_backend
from gpt2asm._engine.recipe import FP32, NARROW
from gpt2asm._host import cpu

Compared = linear.Convert | linear.Matmul


def runnable(unit: Backend) -> dict[str, Scheme]:
    """The schemes whose NEON parts this CPU has. Those of fp32 need no extension."""
    whole = unit.needs <= cpu.features()
    return {name: scheme for name, scheme in unit.schemes.items() if whole or scheme.recipe is FP32}


def compared_cases(scheme: Scheme) -> list[Compared]:
    """A full band and a ragged one, on enough strips that both units have one at this mix."""
    narrow_strip = 99 // scheme.mix if scheme.mix else 3  # the first: see asm/arm64/amx/mix.h
    column = max(narrow_strip // 2 - 1, 0) * 64
    return [linear.Convert(scheme, 37, 64), linear.Matmul(scheme, 37, 112, depth=128, column=column)]


def differences(unit: Backend, cases: Iterable[Compared]) -> Iterator[Failure]:
    """Run each case on AMX and on its few-row NEON kernels, and yield those that differ."""
    for case in cases:
        assert case.scheme.few
        wanted = answers.outcome(replace(case, scheme=case.scheme.few), Rig(unit))
        if answers.outcome(case, rig := Rig(unit)) != wanted or wanted is None:
            yield Failure(" or ".join(rig.called), case)


def known_cases(unit: Backend) -> list[Case]:
    """Cases that the unit takes part in. With no mix, their answers are those of fp32 and wide fp16."""
    schemes = runnable(unit).values()
    return [*(WholePass(scheme, rows=37, threads=3) for scheme in schemes), *map(TargetLogit, schemes)]


def few_row_cases() -> list[Case]:
    """The NEON kernels that read amx16's weights. A mix of none or all has a known answer: wide or narrow."""
    plain, mixed = (amx_backend(mix).schemes["amx16"].few for mix in (0, 100))
    assert plain
    assert mixed
    ends = replace(plain, matmul=mixed.matmul), replace(mixed, recipe=NARROW)
    return [*answers.scheme_cases(plain), *(case for end in ends for case in answers.scheme_cases(end))]
