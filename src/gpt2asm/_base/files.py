"""Reading and writing files, with errors that name the file."""

from __future__ import annotations

import fcntl
import json
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from gpt2asm._base.errors import Error, FileError, FormatError

NOT_UTF8 = " and is not UTF-8: if it is text, save it as UTF-8"


@contextmanager
def file_errors(path: Path, verb: str = "read") -> Iterator[None]:
    """Turn the system's errors into a FileError that names `path`."""
    try:
        yield
    except Error:
        raise
    except OSError as error:
        raise FileError(f"cannot {verb} {path}: {error.strerror or error}") from error


def expand_home(name: str) -> Path:
    """A path as a user gave it. A name such as `~draft.txt` is a file's own."""
    return Path(name).expanduser() if name == "~" or name.startswith("~/") else Path(name)


def read_start(path: Path, count: int) -> tuple[bytes, int]:
    """Return up to `count` bytes from the start of a file, and the file's size."""
    with file_errors(path):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise FileError(f"cannot read {path}: it is not a regular file")
        with path.open("rb") as file:
            return file.read(count), status.st_size


def wrong_kind(path: Path, expected: str, advice: str = "") -> FormatError:
    """The error for a foreign file. It recognises what a failed download leaves behind."""
    start, _ = read_start(path, 64)
    if not start:
        found = "an empty file"
    elif start.startswith(b"version https://git-lfs"):
        found = "a Git LFS pointer (run `git lfs pull`)"
    elif start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        found = "an HTML page"
    elif start.startswith((b"PK\x03\x04", b"\x80\x02")):
        found = "a zip archive or a PyTorch pickle"
    else:
        found = f"a file that starts with {start[:8]!r}{advice}"
    return FormatError(f"{path}: expected {expected}, found {found}")


def read_text(path: Path) -> str:
    """Read UTF-8 text, with or without a byte order mark, and with any line ending."""
    with file_errors(path):
        try:
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise wrong_kind(path, "UTF-8 text", NOT_UTF8) from None


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    with file_errors(path):
        data = path.read_bytes()
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        if b"{" in data[:8]:
            raise FormatError(f"{path}: truncated or invalid JSON: {error}") from None
        value = None
    if not isinstance(value, dict):
        raise wrong_kind(path, "a JSON object")
    return value


def file_identity(path: Path) -> str:
    """A string that changes whenever the file's contents might have."""
    with file_errors(path):
        status = path.stat()
    return f"{status.st_size}-{status.st_ino}-{status.st_mtime_ns}-{status.st_ctime_ns}"


@contextmanager
def unchanged(paths: Iterable[Path]) -> Iterator[None]:
    """Fail at the block's end if one of these files has changed, since what was read may be a mixture."""
    before = {path: file_identity(path) for path in paths}
    yield
    for path, identity in before.items():
        if file_identity(path) != identity:
            raise FormatError(f"{path}: changed while it was being read: try again")


def remove_leftovers(folder: Path) -> None:
    """Remove what killed writers left. A live `atomic_write` locks its file before it writes to it."""
    for path in folder.glob(f".gpt2asm-{'[0-9a-f]' * 16}.partial"):
        with suppress(OSError):
            if path.is_file() and path.stat().st_size:
                with path.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a new file that replaces `path` only once it is whole and on the disk."""
    with file_errors(path, "write"):
        if path.exists() and not path.is_file():
            raise FileError(f"cannot write {path}: it is not a regular file")
        remove_leftovers(path.parent)
        partial = path.with_name(f".gpt2asm-{os.urandom(8).hex()}.partial")
        try:
            with partial.open("xb") as file:
                with suppress(OSError):  # where there are no locks, no leftovers are removed either
                    fcntl.flock(file, fcntl.LOCK_EX)
                yield file
                file.flush()
                os.fsync(file.fileno())
                partial.replace(path)
        finally:
            with suppress(OSError):
                partial.unlink()
