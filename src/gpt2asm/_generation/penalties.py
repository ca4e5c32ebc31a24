"""Changes to a row of logits that depend on the tokens so far: the penalty on repeats, and the bans."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gpt2asm._base.arguments import integer, is_series, listed, real, token_ids, unexpected
from gpt2asm._base.weights import Floats, Integers
from gpt2asm._formats.vocabulary import Vocabulary

_STRONGEST = 1000  # With a penalty up to this, or down to its inverse, no logit overflows.


@dataclass(frozen=True)
class Penalties:
    """What a caller asked for."""

    repetition_penalty: float
    no_repeat_ngram_size: int
    banned_ids: list[Any]
    banned_texts: list[str]

    @classmethod
    def of(
        cls, repetition_penalty: float, no_repeat_ngram_size: int, banned: str | Iterable[int | str]
    ) -> Penalties:
        """Check a caller's arguments, as far as that can be done without a model."""
        if not 1 / _STRONGEST <= (penalty := real("repetition_penalty", repetition_penalty)) <= _STRONGEST:
            raise unexpected("repetition_penalty", f"{1 / _STRONGEST} to {_STRONGEST}", repetition_penalty)
        items: list[Any] = (
            listed("banned", banned) if is_series(banned) or isinstance(banned, Set) else [banned]
        )
        texts = [item for item in items if isinstance(item, str)]
        for text in texts:
            # U+FFFD stands for bytes that are not UTF-8, so no list of tokens could keep it out.
            if not text or "\ufffd" in text.encode(errors="surrogatepass").decode(errors="replace"):
                raise unexpected("banned", "strings of whole characters, none of them empty", text)
        ids = [item for item in items if not isinstance(item, str)]
        return cls(penalty, integer("no_repeat_ngram_size", no_repeat_ngram_size, 0), ids, texts)

    def __bool__(self) -> bool:
        return self != Penalties(1, 0, [], [])


class Penaliser:
    """Applies penalties to one model's logits. It keeps no state, so a wrong guess needs no undoing."""

    def __init__(self, penalties: Penalties, vocabulary: Vocabulary, endings: Set[int]) -> None:
        """The `endings` never reach the text, so no banned string rules them out."""
        size = vocabulary.config.vocab_size
        self._penalty = np.float32(penalties.repetition_penalty)
        self._ngram = penalties.no_repeat_ngram_size
        self._texts = [text.encode() for text in penalties.banned_texts]
        self._tokenizer = vocabulary.tokenizer() if self._texts else None
        known = self._tokenizer.spellings[:size] if self._tokenizer else []
        self._spellings = spellings = [b"" if token in endings else each for token, each in enumerate(known)]
        holding = (token for text in self._texts for token, each in enumerate(spellings) if text in each)
        self._never = np.array([*token_ids("banned", penalties.banned_ids, size), *holding], np.int64)

        @cache
        def starting_with(start: bytes) -> Integers:
            return np.flatnonzero([each.startswith(start) for each in spellings])

        self._starting_with = starting_with

    def apply(self, logits: Floats, prompt: Sequence[int], new: Sequence[int]) -> None:
        """Change the logits of the token that follows a prompt and some new tokens. The prompt counts too."""
        seen = np.array([*prompt, *new])
        if self._penalty != 1:
            values = logits[seen]
            logits[seen] = np.where(values < 0, values * self._penalty, values / self._penalty)
        if 0 < self._ngram <= len(seen):
            ngrams = sliding_window_view(seen, self._ngram)
            would_repeat = (ngrams[:, :-1] == seen[len(seen) + 1 - self._ngram :]).all(axis=1)
            logits[ngrams[would_repeat, -1]] = -math.inf
        logits[self._never] = -math.inf
        written = self._written(prompt[-1], new)
        for text in self._texts:
            for cut in range(1, len(text)):
                if written.endswith(text[:cut]):
                    logits[self._starting_with(text[cut:])] = -math.inf

    def _written(self, last: int, new: Sequence[int]) -> bytes:
        """The new text. Where tokens end their words, it starts with the space of the prompt's `last`."""
        if not (tokenizer := self._tokenizer):
            return b""
        own = self._spellings[last] if last < len(self._spellings) else b""
        owed = own.endswith(b" ") and tokenizer.bytes_after(last, last) != own
        return b" " * owed + b"".join(self._spellings[token] for token in new)
