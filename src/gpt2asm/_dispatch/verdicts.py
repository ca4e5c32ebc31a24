"""Keeps what has been found out about a matrix unit, for as long as the chip, OS and library are the same."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpt2asm import _cache
from gpt2asm._host import cpu, library
from gpt2asm._host.atomic import atomic_write


def path(unit: str, *question: object) -> Path:
    """The file for one question about a unit."""
    return _cache.verdict_path(unit, repr((cpu.identity(), question)).encode() + library.PATH.read_bytes())


def recall(file: Path) -> Any:
    """The fields that were remembered, or None."""
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes())
    return None


def remember(file: Path, fields: Mapping[str, object]) -> None:
    """Write the fields, if the cache can be written."""
    with suppress(OSError):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(file) as out:
            out.write(json.dumps(fields).encode())
