"""What a command gets from a Unix shell, and must see to itself on Windows: UTF-8, wildcards and more."""

from __future__ import annotations

import errno
import glob
import io
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from stat import S_ISFIFO
from typing import TextIO

from gpt2asm._host import windows


def use_utf8() -> None:
    """Have redirected output hold the same bytes as on Linux. A Windows console already takes any text."""
    for stream in (sys.stdout, sys.stderr) if windows.HERE else ():
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")


def is_typed(stream: TextIO | None) -> bool:
    """Whether a person would have to type this input."""
    return bool(stream and stream.isatty() and (not windows.HERE or windows.is_console(stream.fileno())))


def expand_wildcards(names: Iterable[str]) -> list[str]:
    """Put the files that match in place of each pattern. On Windows only * and ? make one, and [ is plain."""
    expanded = []
    for name in names:
        is_pattern = windows.HERE and ("*" in name or "?" in name) and not os.path.lexists(name)
        found = sorted(glob.glob(name.replace("[", "[[]"))) if is_pattern else []  # noqa: PTH207
        expanded += found or [name]
    return expanded


def is_broken_pipe(error: OSError) -> bool:
    """Whether a write to standard output failed since its pipe has no reader.

    Windows calls that an invalid argument, as it does a lost network drive and many other failures of a file.
    """
    if windows.HERE and error.errno == errno.EINVAL and not (error.filename or getattr(error, "winerror", 0)):
        with suppress(OSError, ValueError):  # It may be a stream with no file behind it.
            return S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return isinstance(error, BrokenPipeError)


def advice(error: BaseException | None) -> str:
    """What to add to the message about a system's error. Windows says little when a file is in use."""
    in_use = windows.HERE and isinstance(error, PermissionError)
    return " (if another program has it open, such as Excel, close it there)" if in_use else ""
