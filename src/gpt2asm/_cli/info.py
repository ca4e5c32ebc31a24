"""Show the version, and what this machine offers."""

from __future__ import annotations

import argparse
import platform

from gpt2asm import __version__

_UNPROBED = "not probed yet: run gpt2asm check"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(options: argparse.Namespace) -> None:
    from gpt2asm import _cache
    from gpt2asm._dispatch import settings, sme2
    from gpt2asm._dispatch.amx import NAME, probe
    from gpt2asm._dispatch.gate import fault_of, trusted_backend
    from gpt2asm._engine import available_backends
    from gpt2asm._host import cpu

    names = [backend.name for backend in available_backends()]
    forced = None if settings.chosen_backend() == NAME else settings.chosen_backend()
    schemes = trusted_backend(forced).schemes if any(not fault_of(name) for name in names) else {}
    verdict = probe.remembered()
    facts = {
        "version": __version__,
        "platform": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "CPU features": " ".join(sorted(cpu.features())),
        "backends": " ".join(f"{name} (fails its check)" if fault_of(name) else name for name in names),
        "precisions": ", ".join(f"{name} ({each.recipe.sums})" for name, each in schemes.items()),
        "AMX": f"{'not used' if verdict.fault else 'present'}: {verdict}" if verdict else _UNPROBED,
        "SME2": sme2.summary(settings.chosen_threads()),
        "threads": settings.chosen_threads(),
        "cache folder": _cache.cache_folder(),
    }
    for name, value in facts.items():
        print(f"{name:<14}{value or 'none'}")
