"""The decoding loop, and the text that comes out of it."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from gpt2asm._arguments import flag, integer, unexpected
from gpt2asm._engine import Engine, KVCache, Piece
from gpt2asm._errors import InputError
from gpt2asm._sampling import Sampling, coins
from gpt2asm._scoring import overflow_error
from gpt2asm._tokenizer import Tokenizer

FinishReason = Literal["length", "eot", "stop", "context"]


@dataclass(frozen=True, repr=False)
class Generation:
    """What the model wrote after the prompt."""

    _text: str | None
    tokens: list[int]  # up to the one that completed a stop string, and without an end-of-text that ended it
    seed: int  # pass it again to get the same tokens
    finish_reason: FinishReason  # `max_tokens`, end-of-text, a stop string, or a full context

    @property
    def text(self) -> str:
        """The new text, up to any stop string."""
        if self._text is None:
            raise InputError(
                "the model has no tokenizer, so there are only `tokens`: pass tokenizer= to load"
            )
        return self._text

    def __repr__(self) -> str:
        return (
            f"Generation(text={self._text!r}, tokens={self.tokens}, seed={self.seed}, "
            f"finish_reason={self.finish_reason!r})"
        )


@dataclass(frozen=True)
class Limits:
    """What ends a generation."""

    max_tokens: int
    stop: tuple[str, ...]
    stop_at_eot: bool

    @classmethod
    def of(cls, max_tokens: int, stop: str | Iterable[str], stop_at_eot: bool) -> Limits:
        """Check a caller's arguments."""
        stops = tuple(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else (stop,)
        if not all(isinstance(each, str) and each for each in stops):
            raise unexpected("stop", "a string or several, none of them empty", stop)
        return cls(integer("max_tokens", max_tokens, 0), stops, flag("stop_at_eot", stop_at_eot))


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
        cut = len(text)
        if found := [place for stop in self._stops if (place := text.find(stop)) >= 0]:
            self.stopped, cut = True, min(found)
        elif self._stops and not final:
            cut = next(i for i in range(cut + 1) if any(stop.startswith(text[i:]) for stop in self._stops))
        self._held = text[cut:]
        return text[:cut]


class Continuation:
    """One prompt's generation. Iterating runs it, and yields the text that each step makes certain."""

    def __init__(
        self,
        engine: Engine,
        tokenizer: Tokenizer | None,
        prompt: list[int],
        seed: int,
        sampling: Sampling,
        limits: Limits,
    ) -> None:
        context = engine.config.context_length
        if len(prompt) > context:
            raise InputError(f"the prompt has {len(prompt)} tokens, but the model's context holds {context}")
        self.tokenizer = tokenizer
        self.seed = seed
        self.tokens: list[int] = []
        self._engine = engine
        self._prompt = prompt
        self._sampling = sampling
        self._limits = limits
        self._steps = min(limits.max_tokens, context - len(prompt) + 1)  # the last token is never read back
        self.finish_reason: FinishReason = "length" if self._steps == limits.max_tokens else "context"

    def __iter__(self) -> Iterator[str]:
        gate = TextGate(self._limits.stop)
        for token in self.draw():
            yield gate.feed(self.tokenizer.token_bytes(token)) if self.tokenizer else ""
            if gate.stopped:
                break
        else:
            yield gate.feed(b"", final=True)
        if gate.stopped:
            self.finish_reason = "stop"

    def draw(self) -> Iterator[int]:
        """Run it for the tokens alone, with no regard to stop strings."""
        engine, temperature = self._engine, self._sampling.temperature
        prune = self._sampling.prune if self._sampling.prunes else None
        cache = KVCache(engine.config, len(self._prompt) + self._steps)
        steps = engine.decode([Piece(self._prompt)], cache, [coins(self.seed)], temperature, prune)
        for [token] in islice(steps, self._steps):
            if not 0 <= token < engine.config.vocab_size:
                raise overflow_error(engine.precision)
            if token == engine.config.eot_token and self._limits.stop_at_eot:
                self.finish_reason = "eot"
                return
            self.tokens.append(token)
            yield token
