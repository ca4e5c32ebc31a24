"""Checks a text, and cuts it into slices that are tokenised one at a time.

A tokenizer's own code cannot be interrupted, and needs many bytes for each character. Slices bound both.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import islice

from gpt2asm._base.errors import InputError
from gpt2asm._base.limits import LONGEST_TEXT

_SLICE = 50_000  # A slice has at least this many characters, unless it is the last.
_LONGEST_RUN = 1_000_000  # This many characters with no place to cut take about a second, and 100 MB.
_MOST_TRIES = 200  # If a tokenizer allows none of this many cuts in a row, it is taken to allow none.
_LONGEST_SPACE = 500_000  # GPT-2's rule keeps a stack entry for each, and tiktoken aborts at a million.

# GPT-2's rule always ends a piece after the first character of a match, whatever comes before or after.
_PUNCTUATION = r"!-/:-@\[-`{-~\u0964\u0f0b\u2010-\u2027\u3001\u3002\uff01\uff0c\uff1a\uff1b\uff1f"
_CUT = re.compile(rf"\S[ \t\r\n]|[^\W_\U00010000-\U0010ffff][{_PUNCTUATION}]|[A-Za-z][0-9]")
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


def slices(text: str, name: str, may_cut: Callable[[int], bool] | None = None) -> list[slice]:
    """Slices that make up the text. A tokenizer with rules other than GPT-2's says where it `may_cut`."""
    found, start = [], 0
    while True:
        matches = _CUT.finditer(text, start + _SLICE, start + _SLICE + _LONGEST_RUN + 2)
        places = islice((match.start() + 1 for match in matches), _MOST_TRIES)
        if (place := next(filter(may_cut, places), None)) is None:
            break
        found.append(slice(start, start := place))
    if len(text) - start > _SLICE + _LONGEST_RUN:
        raise InputError(
            f"{name} has more than {_LONGEST_RUN:,} characters in a row with no break between words"
        )
    return [*found, slice(start, len(text))]
