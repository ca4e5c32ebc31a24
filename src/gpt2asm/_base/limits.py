"""The largest inputs that are accepted. docs/models.md and docs/usage.md state them."""

from __future__ import annotations

from pathlib import Path

from gpt2asm._base.errors import FormatError
from gpt2asm._base.files import read_start, wrong_kind

# Together these keep a grid's items within the 32 bits that x86-64 divides in, and an int8 sum, which is
# exact to a depth of 133,000, within its 32.
DIMENSIONS = {
    "vocab_size": 2**20,
    "context_length": 2**15,
    "n_layer": 2**10,
    "n_head": 2**10,
    "n_embd": 2**14,
    "n_inner": 2**16,
}
LONGEST_TEXT = 10_000_000  # characters in a line or a text, and items in a list of ids, prompts or stops
LARGEST_FILE = 64_000_000  # bytes in a file that is parsed whole


def small_file(path: Path) -> Path:
    """Return `path`, if it is a regular file that is small enough to be read into memory."""
    if (size := read_start(path, 0)[1]) > LARGEST_FILE:
        raise FormatError(
            f"{path}: too large: {size:,} bytes, but the limit for its kind is {LARGEST_FILE:,}"
        )
    return path


def not_a_stand_in(path: Path, expected: str) -> Path:
    """Return `path`, unless it holds what a failed download leaves behind, which would pass for text."""
    start = read_start(path, 64)[0]
    if not start or start.lstrip().lower().startswith((b"version https://git-lfs", b"<!doctype", b"<html")):
        raise wrong_kind(path, expected)
    return path
