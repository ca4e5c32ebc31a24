"""Writing a file so that it appears whole or not at all, and clearing up after writers that were killed.

Each writer works in a hidden folder beside its target. The folder holds the new file, and a lock that the
writer holds while it lives. They are two files because some versions of filelock empty the one they lock.
"""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gpt2asm._base.errors import FileError
from gpt2asm._base.files import file_errors

_DATA = "data"
_NO_LOCK = (OSError, NotImplementedError)  # Another writer holds it, or the file system has no locks.
_DAY = 24 * 60 * 60


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a new file that replaces `path` only once it is whole and on the disk."""
    with file_errors(path, "write"), ExitStack() as stack:
        if path.exists() and not path.is_file():
            raise FileError(f"cannot write {path}: it is not a regular file")
        remove_leftovers(path.parent)
        partial = path.with_name(f".gpt2asm-{os.urandom(8).hex()}.partial")
        stack.callback(shutil.rmtree, partial, ignore_errors=True)
        partial.mkdir()
        with suppress(*_NO_LOCK):  # Where nobody can take a lock, nobody removes this folder either.
            stack.enter_context(_locked(partial))
        with (partial / _DATA).open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            (partial / _DATA).replace(path)


def remove_leftovers(folder: Path) -> None:
    """Remove what killed writers left in a folder, and leave the work of live ones alone."""
    for partial in folder.glob(f".gpt2asm-{'[0-9a-f]' * 16}.partial"):
        with suppress(*_NO_LOCK):
            if partial.is_symlink():
                continue
            if (partial / _DATA).exists():
                # A writer takes its lock before it creates its file, so a free lock means that it has gone.
                with _locked(partial):
                    (partial / _DATA).unlink(missing_ok=True)
                shutil.rmtree(partial)
            elif time.time() - partial.stat().st_mtime > _DAY:
                # No lock speaks for a folder without its file, or for an earlier release's plain file.
                if partial.is_dir():
                    shutil.rmtree(partial)
                else:
                    partial.unlink()


@contextmanager
def _locked(partial: Path) -> Iterator[None]:
    """Hold a folder's lock, or raise one of `_NO_LOCK` without waiting."""
    from filelock import FileLock  # It is slow to import, and a warm start writes nothing.

    with FileLock(partial / "lock", timeout=0, fallback_to_soft=False):
        yield
