"""The decoding loop, and the text that comes out of it."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import TypeVar

from gpt2asm._base.errors import InputError
from gpt2asm._engine import Cursor, Draws, Engine, KVCache, Piece
from gpt2asm._engine.coins import coins
from gpt2asm._engine.kv_cache import slots_for
from gpt2asm._formats.tokenizer import Tokenizer
from gpt2asm._formats.vocabulary import Vocabulary
from gpt2asm._generation.result import FinishReason, Generation
from gpt2asm._generation.sampling import Sampling
from gpt2asm._generation.stopping import Stopping, TextGate

_T = TypeVar("_T")

_BATCH_PROMPTS = 64  # by here arithmetic, and not reading the weights, sets the speed
_BATCH_CONTEXTS = 8  # a batch's KV cache is at most this many full passes


@dataclass(frozen=True)
class Decoder:
    """What the prompts of one call share, and the loop that runs them."""

    engine: Engine
    vocabulary: Vocabulary
    tokenizer: Tokenizer | None
    sampling: Sampling
    stopping: Stopping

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
        # Any ids that the tokenizer lacks are padding.
        ids = min(self.tokenizer.size, engine.config.vocab_size) if self.tokenizer else None
        *starts, slots = accumulate((each.slots for each in live), initial=0)
        cache, places = KVCache(engine.config, slots), dict(zip(live, starts, strict=True))
        pieces = self._fit_one_pass([Piece(each.prompt, places[each]) for each in live], cache)
        while live:
            cursor, finished = Cursor(engine, pieces, cache, Draws(temperature, prune, ids)), False
            while not finished:
                tokens = cursor.step([next(each.coins) for each in live])
                for row, each in enumerate(live):
                    finished |= each.take(tokens[row])
                yield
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
    """One prompt's generation."""

    def __init__(self, decoder: Decoder, name: str, prompt: list[int], seed: int) -> None:
        config = decoder.engine.config
        context, max_tokens = config.context_length, decoder.stopping.max_tokens
        if len(prompt) > context:
            raise InputError(f"{name} has {len(prompt)} tokens, but the model's context holds {context}")
        self.prompt = prompt or [decoder.vocabulary.start("an empty prompt")]
        self.seed = seed
        self.coins = coins(seed)
        self.tokens: list[int] = []
        self._decoder = decoder
        self._endings = decoder.vocabulary.endings if decoder.stopping.stop_at_eot else frozenset()
        self._opens_text = self.prompt == [
            config.bos_token
        ]  # Some tokenizers put no space before a first word.
        self._gate = TextGate(decoder.stopping.stop)
        self._texts: list[str] = []  # one for each step
        self._steps = min(max_tokens, context - len(self.prompt) + 1)  # the last token is never read back
        self.slots = slots_for(len(self.prompt) + self._steps - 1)
        self.finished = not self._steps
        self.finish_reason: FinishReason = "length" if self._steps == max_tokens else "context"

    def texts(self) -> Generator[str, None, Generation]:
        """Run it alone, and yield the text as it becomes certain."""
        for _ in self._decoder.steps([self]):
            if self._texts[-1]:
                yield self._texts[-1]
        return self.result()

    def ids(self) -> Generator[int, None, Generation]:
        """Run it alone, and yield each of `tokens` as it comes."""
        for step, _ in enumerate(self._decoder.steps([self])):
            yield from self.tokens[step:]
        return self.result()

    def take(self, token: int) -> bool:
        """Add the token that was drawn, and return whether that finishes it."""
        if token < 0:
            raise self._decoder.engine.overflow_error()
        data = b""
        if token in self._endings:
            self.finished, self.finish_reason = True, "eot"
        else:
            self.tokens.append(token)
            self.finished = len(self.tokens) == self._steps
            if tokenizer := self._decoder.tokenizer:
                opens = self._opens_text and len(self.tokens) == 1
                previous = self.tokens[-2] if len(self.tokens) > 1 else self.prompt[-1]
                data = tokenizer.opening_bytes(token) if opens else tokenizer.bytes_after(previous, token)
        self._texts.append(self._gate.feed(data, final=self.finished))
        if self._gate.stopped:
            self.finished, self.finish_reason = True, "stop"
        return self.finished

    def result(self) -> Generation:
        """What it has written."""
        text = "".join(self._texts) if self._decoder.tokenizer else None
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
