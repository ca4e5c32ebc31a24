"""Writing to standard output, and spelling out the characters that a terminal would obey rather than show."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from stat import S_ISREG

# Control characters but tab and newline, line separators, changes of direction, and lone surrogates.
_OBEYED = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
CONTROLS = re.compile(f"[{_OBEYED}]")
_CONTROLS_AND_BREAKS = re.compile(rf"[\t\n{_OBEYED}]")


def visible(text: str) -> str:
    """A text with Python's escapes in place of its control characters. Tabs and newlines stay."""
    return CONTROLS.sub(_escape, text)


def one_line(text: str) -> str:
    """As `visible`, with tabs and newlines escaped too."""
    return _CONTROLS_AND_BREAKS.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def emit(data: bytes) -> None:
    """Write to standard output at once, whatever its encoding. If it is a file, write all or nothing."""
    before = None
    with suppress(OSError, ValueError):  # It may be a stream with no file behind it.
        before = os.fstat(sys.stdout.fileno())
    try:
        left = memoryview(data)
        while left:  # Under `python -u`, a write can take only some of its bytes.
            left = left[sys.stdout.buffer.write(left) :]
        sys.stdout.buffer.flush()
    except OSError:
        if before and S_ISREG(before.st_mode):
            with suppress(OSError):
                os.ftruncate(sys.stdout.fileno(), before.st_size)
        raise
