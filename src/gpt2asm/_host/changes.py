"""Telling files apart, and noticing that one has changed."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpt2asm._base.errors import FormatError
from gpt2asm._base.files import file_errors
from gpt2asm._host import windows


def same_file(one: os.stat_result, other: os.stat_result) -> bool:
    """Whether two statuses may be of one file.

    Windows gives the number 0 to every pipe and console, and to every file of some network and cloud drives.
    """
    if windows.HERE and not one.st_ino and (one.st_size, one.st_mtime) != (other.st_size, other.st_mtime):
        return False
    return os.path.samestat(one, other)


def file_identity(path: Path) -> str:
    """A string that changes whenever the file's contents might have."""
    with file_errors(path):
        status = path.stat()
        # A copy can keep its source's time of modification, but not the time of change.
        changed = windows.change_time(path) if windows.HERE else status.st_ctime_ns
    return f"{status.st_size}-{status.st_ino}-{status.st_mtime_ns}-{changed}"


@contextmanager
def unchanged(paths: Iterable[Path]) -> Iterator[None]:
    """Fail at the block's end if one of these files has changed, since what was read may be a mixture."""
    before = {path: file_identity(path) for path in paths}
    yield
    for path, identity in before.items():
        if file_identity(path) != identity:
            raise FormatError(f"{path}: changed while it was being read: try again")
