"""The decoding loop, and the text that comes out of it."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Literal, TypeVar

from gpt2asm._base.arguments import flag, integer, is_series, listed, unexpected
from gpt2asm._base.errors import InputError, overflow_error
from gpt2asm._engine import Engine, KVCache, Piece
from gpt2asm._engine.coins import coins
from gpt2asm._engine.kv_cache import slots_for
from gpt2asm._formats.tokenizer import Tokenizer
from gpt2asm._generation.sampling import Sampling

FinishReason = Literal["length", "eot", "stop", "context"]
_T = TypeVar("_T")

_BATCH_PROMPTS = 64  # by here arithmetic, and not reading the weights, sets the speed
_BATCH_CONTEXTS = 8  # a batch's KV cache is at most this many full passes


@dataclass(frozen=True)
class Generation:
    """What the model wrote after the prompt."""

    text: str | None  # up to any stop string; None if the model has no tokenizer
    tokens: list[int]  # up to the one that completed a stop string, and without an end-of-text that ended it
    seed: int  # pass it again to get the same tokens
    finish_reason: FinishReason  # `max_tokens`, end-of-text, a stop string, or a full context


@dataclass(frozen=True)
class Limits:
    """What ends a generation."""

    max_tokens: int
    stop: tuple[str, ...]
    stop_at_eot: bool

    @classmethod
    def of(cls, max_tokens: int, stop: str | Iterable[str], stop_at_eot: bool) -> Limits:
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


@dataclass(frozen=True)
class Decoder:
    """What the prompts of one call share, and the loop that runs them."""

    engine: Engine
    tokenizer: Tokenizer | None
    sampling: Sampling
    limits: Limits

    def finish(self, continuations: list[Continuation]) -> list[Generation]:
        """Run any number of continuations to their ends, in batches of bounded memory."""
        slots = _BATCH_CONTEXTS * slots_for(self.engine.capacity)
        for batch in _groups(continuations, lambda each: max(each.slots, slots // _BATCH_PROMPTS), slots):
            for _ in self.steps(batch):
                pass
        return [each.result() for each in continuations]

    def steps(self, batch: list[Continuation]) -> Iterator[None]:
        """Give each unfinished continuation a token, and yield, until all are finished."""
        if not (live := [each for each in batch if not each.finished]):
            return
        engine, temperature = self.engine, self.sampling.temperature
        prune = self.sampling.prune if self.sampling.prunes else None
        ids = self.tokenizer.size if self.tokenizer else None  # any beyond these are padding
        *starts, slots = accumulate((each.slots for each in live), initial=0)
        cache, places = KVCache(engine.config, slots), dict(zip(live, starts, strict=True))
        pieces = self._fit_one_pass([Piece(each.prompt, places[each]) for each in live], cache)
        while live:
            for tokens in engine.decode(
                pieces, cache, [each.coins for each in live], temperature, prune, ids
            ):
                finished = False
                for row, each in enumerate(live):
                    finished |= each.take(tokens[row])
                yield
                if finished:
                    break
            live = [each for each in live if not each.finished]
            pieces = [
                Piece(each.tokens[-1:], places[each], len(each.prompt) + len(each.tokens) - 1)
                for each in live
            ]

    def _fit_one_pass(self, prompts: list[Piece], cache: KVCache) -> list[Piece]:
        """If the prompts outgrow a pass, cache all but the last token of each. Return the rest."""
        capacity = self.engine.capacity
        if sum(len(piece.tokens) for piece in prompts) <= capacity:
            return prompts
        heads = [Piece(piece.tokens[:-1], piece.slot) for piece in prompts if len(piece.tokens) > 1]
        for group in _groups(heads, lambda piece: len(piece.tokens), capacity):
            self.engine.logits(group, [], cache)
        return [Piece(piece.tokens[-1:], piece.slot, len(piece.tokens) - 1) for piece in prompts]


class Continuation:
    """One prompt's generation. Iterating runs it alone, and yields the text that each step makes certain."""

    def __init__(self, decoder: Decoder, name: str, prompt: list[int], seed: int) -> None:
        config = decoder.engine.config
        context, max_tokens = config.context_length, decoder.limits.max_tokens
        if len(prompt) > context:
            raise InputError(f"{name} has {len(prompt)} tokens, but the model's context holds {context}")
        self.tokenizer = decoder.tokenizer
        self.prompt = prompt or [config.eot_token]
        self.seed = seed
        self.coins = coins(seed)
        self.tokens: list[int] = []
        self._decoder = decoder
        self._ending = config.eot_token if decoder.limits.stop_at_eot else None
        self._spellings = decoder.tokenizer.tokens if decoder.tokenizer else None
        self._gate = TextGate(decoder.limits.stop)
        self._texts: list[str] = []  # one for each step
        self._steps = min(max_tokens, context - len(self.prompt) + 1)  # the last token is never read back
        self.slots = slots_for(len(self.prompt) + self._steps - 1)
        self.finished = not self._steps
        self.finish_reason: FinishReason = "length" if self._steps == max_tokens else "context"

    def __iter__(self) -> Iterator[str]:
        for _ in self._decoder.steps([self]):
            yield self._texts[-1]

    def draw(self) -> Iterator[int]:
        """Run it alone, and yield each of `tokens` as it comes."""
        for step, _ in enumerate(self):
            yield from self.tokens[step:]

    def take(self, token: int) -> bool:
        """Add the token that was drawn, and return whether that finishes it."""
        if token < 0:
            raise overflow_error(self._decoder.engine.precision)
        data = b""
        if token == self._ending:
            self.finished, self.finish_reason = True, "eot"
        else:
            self.tokens.append(token)
            self.finished = len(self.tokens) == self._steps
            if self._spellings:
                data = self._spellings[token]
        self._texts.append(self._gate.feed(data, final=self.finished))
        if self._gate.stopped:
            self.finished, self.finish_reason = True, "stop"
        return self.finished

    def result(self) -> Generation:
        """What it has written."""
        text = "".join(self._texts) if self.tokenizer else None
        return Generation(text, self.tokens, self.seed, self.finish_reason)


def _groups(items: Iterable[_T], size: Callable[[_T], int], most: int) -> Iterator[list[_T]]:
    """Cut `items` into runs whose sizes add up to at most `most`, which no single item exceeds."""
    group: list[_T] = []
    total = 0
    for item in items:
        if (total := total + size(item)) > most:
            yield group
            group, total = [], size(item)
        group.append(item)
    if group:
        yield group
