"""Spell out the characters that a terminal would obey rather than show."""

from __future__ import annotations

import re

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
