"""Reading files, with errors that name the file."""

from __future__ import annotations

import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import Any

from gpt2asm._base.errors import Error, FileError, FormatError

NOT_UTF8 = " and is not UTF-8: if it is text, save it as UTF-8"

_LFS_VERSION = "version https://git-lfs.github.com/spec/v1"
_START_BYTES = 64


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
    return Path(name).expanduser() if name == "~" or name.startswith(("~/", f"~{os.sep}")) else Path(name)


def read_start(path: Path, count: int) -> tuple[bytes, int]:
    """Return up to `count` bytes from the start of a file, and the file's size."""
    with file_errors(path):
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise FileError(f"cannot read {path}: it is not a regular file")
        with path.open("rb") as file:
            return file.read(count), status.st_size


class FailedDownload(Enum):
    """What a failed download leaves in a file's place. Each value describes one in an error message."""

    EMPTY = "an empty file"
    LFS_POINTER = "a Git LFS pointer (run `git lfs pull`)"
    HTML = "an HTML page"


def failed_download(start: bytes | str) -> FailedDownload | None:
    """Recognise a failed download by the start of the file."""
    text = (start if isinstance(start, str) else start.decode(errors="replace")).removeprefix("\ufeff")
    if not start:
        return FailedDownload.EMPTY
    if text.startswith((_LFS_VERSION + "\n", _LFS_VERSION + "\r")):
        return FailedDownload.LFS_POINTER
    if text.lstrip().lower().startswith(("<!doctype", "<html")):
        return FailedDownload.HTML
    return None


def not_a_stand_in(path: Path, expected: str) -> Path:
    """Return `path`, unless it holds what a failed download leaves behind, which would pass for text."""
    if failed_download(read_start(path, _START_BYTES)[0]):
        raise wrong_kind(path, expected)
    return path


def wrong_kind(path: Path, expected: str, advice: str = "") -> FormatError:
    """The error for a file that is not of the expected kind. It says what the file seems to be."""
    start, _ = read_start(path, _START_BYTES)
    if failure := failed_download(start):
        found = failure.value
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
