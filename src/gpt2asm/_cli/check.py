"""Run every kernel that this CPU has against known answers."""

from __future__ import annotations

import argparse
from collections.abc import Iterable

from gpt2asm._base.errors import FormatError, UnsupportedError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cache", action="store_true", help="verify the packed weights instead, and remove damaged ones"
    )


def run(options: argparse.Namespace) -> None:
    if options.cache:
        _check_cache()
    else:
        _check_kernels()


def _check_cache() -> None:
    from gpt2asm import _cache

    damaged = _cache.verify()
    print(f"cache: {len(_cache.entries())} intact, {len(damaged)} damaged")
    if damaged:
        names = ", ".join(listing.description for listing in damaged)
        raise FormatError(f"removed damaged packed weights, which the next load rebuilds: {names}")


def _check_kernels() -> None:
    from gpt2asm._check import answers
    from gpt2asm._dispatch import settings, sme2
    from gpt2asm._dispatch.amx.inspection import check_unit
    from gpt2asm._engine import available_backends, choose_backend
    from gpt2asm._host import cpu

    failed = []
    for backend in available_backends() or [choose_backend()]:  # which says what this CPU lacks
        cases = answers.all_cases(backend)
        failed += _report(backend.name, len(cases), answers.failures(backend, cases))
    if "sme2" in cpu.features():
        print("sme2's race: ", end="", flush=True)
        print(sme2.summary(settings.chosen_threads(), race_again=True))
    failed += check_unit(_report, print)
    if failed:
        raise UnsupportedError(f"the check failed on this CPU: {failed[0]}")


def _report(name: str, count: int, running: Iterable[object]) -> list[object]:
    print(f"{name}: ", end="", flush=True)  # first, so that a crash shows where it was
    failures = list(running)
    print(f"{count - len(failures)} of {count} answers right")
    for failure in failures:
        print(f"  {failure}")
    return failures
