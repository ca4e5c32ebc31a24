"""The compressions that a file's extension can name."""

from __future__ import annotations

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_MODULES = {"gz": "gzip", "bz2": "bz2", "xz": "lzma", "zst": _ZSTD}
_SPELLINGS = {"gzip": "gz", "zstd": "zst"} | {kind: kind for kind in _MODULES}


def compression_of(path: Path) -> str | None:
    """Return "gz", "bz2", "xz" or "zst" if the extension names one."""
    return _SPELLINGS.get(path.suffix.lower()[1:])


def plain_suffix(path: Path) -> str:
    """The extension under any compression, in lower case."""
    return Path(path.stem if compression_of(path) else path.name).suffix.lower()


def module(kind: str) -> ModuleType:
    """The library of a compression. Each has `compress`, `decompress` and `open`."""
    return import_module(_MODULES[kind])
