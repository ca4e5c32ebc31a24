"""How a context, a text and its parts are put together before they are encoded."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from gpt2asm._base.arguments import brief, listed, series, unexpected
from gpt2asm._base.errors import InputError, blame
from gpt2asm._base.public import public

_NO_SPACE_BEFORE = tuple(",.;:!?)]")
_ENDS_A_CLAUSE = ",.;:!?%\u2026"
# How the Unicode names start in scripts that put no spaces between words.
_NO_SPACES = re.compile(
    r"(CJK|IDEOGRAPHIC|HIRAGANA|KATAKANA|BOPOMOFO|FULLWIDTH|HALFWIDTH|THAI|LAO|KHMER|MYANMAR|TIBETAN|YI)\b"
)


@public
class Parts(Sequence[str]):
    """The words or regions of one text. They are joined and encoded together, and each gets a score."""

    def __init__(self, items: Iterable[str]) -> None:
        self._items = tuple(listed("Parts", series("Parts", items, "a list of strings")))
        for index, item in enumerate(self._items):
            if not isinstance(item, str):
                cause = f'expected a string, which may be "", got {brief(item)}'
                raise blame(InputError(cause), "Parts", index)

    def __getitem__(self, index: Any) -> Any:
        return Parts(self._items[index]) if isinstance(index, slice) else self._items[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parts) and self._items == other._items

    def __hash__(self) -> int:
        return hash(self._items)

    def __reduce__(self) -> tuple[type[Parts], tuple[tuple[str, ...]]]:
        return Parts, (self._items,)

    def __repr__(self) -> str:
        return f"Parts({list(self._items)!r})"


class Joined(NamedTuple):
    """A text as its offsets count it, and as the model reads it."""

    text: str
    encoded: str  # It may have a separator in place of the white space that `text` starts with.
    parts: list[tuple[int, int]] | None  # Where each part lies in `text`, if it came in parts.


def join(given: str | Parts, separator: str | None, *, after_context: bool = False) -> Joined:
    """Put the separator between the parts, and before the text if it follows a context."""
    text, parts = (given, None) if isinstance(given, str) else _join_parts(given, separator, after_context)
    if not (after_context and separator):
        return Joined(text, text, parts)
    return Joined(text, separator + rest if (rest := text.lstrip()) else "", parts)


def several(name: str, texts: object, expected: str) -> Iterable[Any]:
    """An argument that holds many texts. Parts are one text, though they are iterable."""
    if isinstance(texts, Parts):
        raise unexpected(name, f"{expected}, such as [Parts(...)]", texts)
    return series(name, texts, expected)


def runs_on(context: str, text: str) -> bool:
    """Whether a text that directly follows a context looks like a new word whose space was left out."""
    last, first = context.rstrip("\"'")[-1:], text[:1]  # A straight quote closes if a word comes before it.
    if not last or not first.isalpha():
        return False
    kind = unicodedata.category(last)
    ends_word = kind[0] in "LMN" or kind in ("Pe", "Pf") or last in _ENDS_A_CLAUSE
    return ends_word and not any(_NO_SPACES.match(unicodedata.name(each, "")) for each in (last, first))


def _join_parts(
    parts: Parts, separator: str | None, after_context: bool
) -> tuple[str, list[tuple[int, int]]]:
    pieces, spans, end = [], [], 0
    for given in parts:
        part = given if separator == "" else given.strip()
        if not part:
            before = ""
        elif not end:  # With no separator, the first part's own white space is all that follows the context.
            before = given[: given.index(part)] if after_context and separator is None else ""
        elif separator is None:
            before = "" if part.startswith(_NO_SPACE_BEFORE) else " "
        else:
            before = separator
        pieces += [before, part]
        spans.append((end + len(before), end := end + len(before) + len(part)))
    return "".join(pieces), spans
