"""What ends a generation, and the text that may be shown before it has ended."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import Any

from gpt2asm._base.arguments import flag, integer, is_series, listed, unexpected


@dataclass(frozen=True)
class Stopping:
    """What ends a generation."""

    max_tokens: int
    stop: tuple[str, ...]
    stop_at_eot: bool

    @classmethod
    def of(cls, max_tokens: int, stop: str | Iterable[str], stop_at_eot: bool) -> Stopping:
        """Check a caller's arguments."""
        stops: list[Any] = listed("stop", stop) if is_series(stop) or isinstance(stop, Set) else [stop]
        if not all(isinstance(each, str) and each for each in stops):
            raise unexpected("stop", "a string or several, none of them empty", stop)
        return cls(integer("max_tokens", max_tokens, 0), tuple(stops), flag("stop_at_eot", stop_at_eot))


class TextGate:
    """Turns bytes into text, holding back whatever may yet prove to be part of a character or of a stop."""

    def __init__(self, stops: tuple[str, ...]) -> None:
        self.stopped = False
        self._stops = stops
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""

    def feed(self, data: bytes, *, final: bool = False) -> str:
        """Return the text that is now certain."""
        text = self._held + self._decoder.decode(data, final)
        if not self._stops:
            return text
        cut = len(text)
        if found := [place for stop in self._stops if (place := text.find(stop)) >= 0]:
            self.stopped, cut = True, min(found)
        elif not final:
            cut = next(i for i in range(cut + 1) if any(stop.startswith(text[i:]) for stop in self._stops))
        self._held = text[cut:]
        return text[:cut]
