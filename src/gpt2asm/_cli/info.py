"""Show the version, and what this machine offers."""

from __future__ import annotations

import argparse
import platform

from gpt2asm import __version__


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(options: argparse.Namespace) -> None:
    from gpt2asm import _settings
    from gpt2asm._engine import available_backends, cpu

    facts = {
        "version": __version__,
        "platform": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "CPU features": " ".join(sorted(cpu.features())),
        "backends": " ".join(backend.name for backend in available_backends()),
        "precisions": " ".join(_settings.PRECISIONS),
        "threads": _settings.threads(),
        "cache folder": _settings.cache_folder(),
    }
    for name, value in facts.items():
        print(f"{name:<14}{value or 'none'}")
