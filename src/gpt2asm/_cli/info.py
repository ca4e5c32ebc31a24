"""Show the version, and what this machine offers."""

from __future__ import annotations

import argparse
import platform

from gpt2asm import __version__


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(options: argparse.Namespace) -> None:
    from gpt2asm import _settings
    from gpt2asm._check.gate import fault_of
    from gpt2asm._engine import available_backends, cpu

    names = [backend.name for backend in available_backends()]
    facts = {
        "version": __version__,
        "platform": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "CPU features": " ".join(sorted(cpu.features())),
        "backends": " ".join(f"{name} (fails its check)" if fault_of(name) else name for name in names),
        "precisions": " ".join(_settings.PRECISIONS),
        "threads": _settings.threads(),
        "cache folder": _settings.cache_folder(),
    }
    for name, value in facts.items():
        print(f"{name:<14}{value or 'none'}")
