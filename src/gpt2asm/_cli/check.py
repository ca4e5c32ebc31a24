"""Run every kernel that this CPU has against known answers."""

from __future__ import annotations

import argparse

from gpt2asm._errors import UnsupportedError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(options: argparse.Namespace) -> None:
    _check_kernels()


def _check_kernels() -> None:
    from gpt2asm._check import answers
    from gpt2asm._engine import available_backends, choose_backend

    failed = []
    for backend in available_backends() or [choose_backend()]:  # which says what this CPU lacks
        cases = answers.all_cases(backend)
        print(f"{backend.name}: ", end="", flush=True)  # first, so that a crash shows where it was
        failures = list(answers.failures(backend, cases))
        print(f"{len(cases) - len(failures)} of {len(cases)} answers right")
        for failure in failures:
            print(f"  {failure}")
        failed += failures
    if failed:
        raise UnsupportedError(f"the check failed on this CPU: {failed[0]}")
