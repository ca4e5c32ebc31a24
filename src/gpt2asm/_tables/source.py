"""A file or standard input, as lines of text."""

from __future__ import annotations

import io
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count, repeat
from pathlib import Path
from typing import BinaryIO

from gpt2asm._base.errors import FileError, FormatError
from gpt2asm._base.files import FailedDownload, failed_download, file_errors
from gpt2asm._base.limits import LONGEST_TEXT

STANDARD_INPUT = "-"
_NOT_TEXT = re.compile(r"[\x00\ud800-\udfff]")


@dataclass(frozen=True)
class Source:
    """Where texts come from."""

    path: str
    encoding: str = "utf-8"

    def __str__(self) -> str:
        return "standard input" if self.path == STANDARD_INPUT else self.path

    def error(self, line: int, cause: object) -> FormatError:
        """The error for a bad row."""
        return FormatError(f"{self}, line {line}: {cause}")

    def lines(self) -> Iterator[str]:
        """Yield each line with no byte order mark, and with a newline for whichever ending it has.

        Empty lines at the end of the file are left out.
        """
        undecodable = f"not {self.encoding} text: save it as UTF-8, or pass --encoding (cp1252, utf-16, ...)"
        with file_errors(Path(str(self))), ExitStack() as stack:
            data: BinaryIO
            if self.path != STANDARD_INPUT:
                data = stack.enter_context(Path(self.path).open("rb"))
            elif sys.stdin is None:
                raise FileError("cannot read standard input: it is closed")
            else:
                # Python aborts at exit if a thread is still waiting inside the buffered stream.
                data = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
            # Bad bytes are decoded as surrogates and refused below, so that the error names their line.
            # A strict decoder would fail earlier, as soon as they entered its buffer.
            file = io.TextIOWrapper(data, self.encoding, "surrogateescape")
            stack.callback(file.detach)
            empty = 0
            for number in count(1):
                try:
                    line = file.readline(LONGEST_TEXT + 1)
                except UnicodeError:
                    raise self.error(number, undecodable) from None
                if not line:
                    return
                if line == "\n":
                    empty += 1
                    continue
                yield from repeat("\n", empty)
                empty = 0
                # An HTML page is not refused here, since it is a text that someone may want to score.
                if number == 1 and failed_download(line) is FailedDownload.LFS_POINTER:
                    raise self.error(number, f"expected text, found {FailedDownload.LFS_POINTER.value}")
                if bad := _NOT_TEXT.search(line):
                    found = "found a NUL, so it is " if bad[0] == "\0" else ""
                    raise self.error(number, found + undecodable)
                if len(line.removesuffix("\n")) > LONGEST_TEXT:
                    raise self.error(number, f"a line is longer than {LONGEST_TEXT:,} characters")
                yield line.removeprefix("\ufeff")
