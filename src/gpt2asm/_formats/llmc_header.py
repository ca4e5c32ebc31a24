"""The header that starts each of llm.c's files: 256 little-endian int32s, magic and version first."""

from __future__ import annotations

import struct
from collections.abc import Collection
from enum import Enum
from pathlib import Path

from gpt2asm._base.errors import FormatError
from gpt2asm._base.files import read_start, wrong_kind

HEADER_BYTES = 1024


class Kind(Enum):
    """llm.c's kinds of file, by magic number."""

    CHECKPOINT = 20240326
    TOKENIZER = 20240328
    TOKEN = 20240520
    HELLASWAG = 20240522
    LLAMA_TOKEN = 20240801

    def __str__(self) -> str:
        return f"an llm.c {self.name.lower().replace('_', ' ')} file"


def kind_of(path: Path) -> Kind | None:
    """Which of llm.c's files this is, if any."""
    magic = int.from_bytes(read_start(path, 4)[0], "little")
    return next((kind for kind in Kind if kind.value == magic), None)


def read_header(path: Path, kind: Kind, versions: Collection[int]) -> tuple[int, ...]:
    """Return the header's fields from the version on."""
    found = kind_of(path)
    if found is None:
        raise wrong_kind(path, str(kind))
    if found is not kind:
        raise FormatError(f"{path}: expected {kind}, found {found}")
    header, size = read_start(path, HEADER_BYTES)
    if size < HEADER_BYTES:
        raise FormatError(f"{path}: truncated: {size:,} bytes, less than its header")
    fields = struct.unpack("<256i", header)[1:]
    if fields[0] not in versions:
        expected = " or ".join(map(str, versions))
        raise FormatError(f"{path}: expected version {expected} of {kind}, found version {fields[0]}")
    return fields


def check_size(path: Path, body_bytes: int) -> None:
    """Refuse a file that is not as long as its header says."""
    size, expected = read_start(path, 0)[1], HEADER_BYTES + body_bytes
    if size != expected:
        fault = "truncated" if size < expected else "too long"
        raise FormatError(f"{path}: {fault}: {size:,} bytes, but its header describes {expected:,}")


def pack_header(kind: Kind, *fields: int) -> bytes:
    """A header with these fields, the version first."""
    return struct.pack(f"<{1 + len(fields)}i", kind.value, *fields).ljust(HEADER_BYTES, b"\0")
