"""AMX's part of `gpt2asm check`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from gpt2asm._check import amx, answers
from gpt2asm._dispatch.amx import probe
from gpt2asm._engine.backends import amx_backend

Report = Callable[[str, int, Iterable[object]], list[object]]  # a name, a count, the failures

_MIX = 25  # This GPT2A_AMX_MIX is checked, besides none.


def check_unit(report: Report, say: Callable[[str], object]) -> Iterator[object]:
    """Probe again, run every case, and yield what is wrong. To have no unit is not a fault."""
    unit, mixed = amx_backend(), amx_backend(_MIX)
    schemes = amx.runnable(unit)
    if "amx16" in schemes:
        few = amx.few_row_cases()
        yield from report("neon for amx16", len(few), answers.failures(unit, few))
        schemes["mixed"] = mixed.schemes["amx16"]
    if (verdict := probe.renew()).fault:
        say(f"{unit.name}: not used: {verdict}")
        if verdict.broken:
            yield f"AMX: {verdict}"
        return
    compared = [case for scheme in schemes.values() for case in amx.compared_cases(scheme)]
    known = amx.known_cases(unit)
    failures = chain(amx.differences(unit, compared), answers.failures(unit, known))
    yield from report(unit.name, len(compared) + len(known), failures)
