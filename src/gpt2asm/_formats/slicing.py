"""Checks a text, and cuts it into slices that are tokenised one at a time.

A tokenizer's own code cannot be interrupted, and needs many bytes for each character. Slices bound both.
"""

from __future__ import annotations

import re

from gpt2asm._base.errors import InputError
from gpt2asm._base.limits import LONGEST_TEXT

_SLICE = 50_000  # A slice has at least this many characters, unless it is the last.
_LONGEST_RUN = 1_000_000  # This many characters with no place to cut take about a second, and 100 MB.
_LONGEST_SPACE = 500_000  # GPT-2's rule keeps a stack entry for each, and tiktoken aborts at a million.

# GPT-2's rule always ends a piece after the first character of a match, whatever comes before or after.
_PUNCTUATION = r"!-/:-@\[-`{-~\u0964\u0f0b\u2010-\u2027\u3001\u3002\uff01\uff0c\uff1a\uff1b\uff1f"
GPT2_CUT = re.compile(rf"\S[ \t\r\n]|[^\W_\U00010000-\U0010ffff][{_PUNCTUATION}]|[A-Za-z][0-9]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def check_text(text: str, name: str) -> None:
    """Refuse a text that cannot be tokenised."""
    if not isinstance(text, str):
        raise InputError(f"expected a string to encode, got {type(text).__name__}")
    if len(text) > LONGEST_TEXT:
        raise InputError(f"{name} has {len(text):,} characters, but the limit is {LONGEST_TEXT:,}")
    if not text.isascii() and (bad := _SURROGATE.search(text)):
        raise InputError(
            f"{name} is not valid Unicode: it has a lone surrogate, {bad[0]!r}, at character {bad.start()}"
        )
    if len(text) > _LONGEST_SPACE and re.search(rf"(?<!\s)\s{{{_LONGEST_SPACE + 1}}}", text):
        raise InputError(f"{name} has more than {_LONGEST_SPACE:,} white-space characters in a row")


def slices(text: str, name: str, cut: re.Pattern[str]) -> list[slice]:
    """Slices that make up the text. Each but the last ends after the first character of a match of `cut`."""
    found, start = [], 0
    while match := cut.search(text, start + _SLICE, start + _SLICE + _LONGEST_RUN + 2):
        found.append(slice(start, start := match.start() + 1))
    if len(text) - start > _SLICE + _LONGEST_RUN:
        raise InputError(
            f"{name} has more than {_LONGEST_RUN:,} characters in a row with no break between words"
        )
    return [*found, slice(start, len(text))]
