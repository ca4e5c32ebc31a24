"""From texts and their contexts to scores."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpt2asm._base.arguments import flag, integer, is_series, unexpected
from gpt2asm._base.errors import Error, InputError, overflow_error
from gpt2asm._base.weights import Floats
from gpt2asm._engine import Engine
from gpt2asm._engine.rows import Ids
from gpt2asm._formats.tokenizer import Tokenizer
from gpt2asm._host.float_mode import in_default_mode
from gpt2asm._scoring.passes import Packer
from gpt2asm._scoring.words import Word, score_words, total

Text = str | Ids


@dataclass(frozen=True, eq=False)
class Score:
    """A text's score, in nats. With no scored token, `logprob`, `loss` and `perplexity` are None."""

    tokens: list[int]  # the scored ids
    logprobs: Floats  # one for each
    top: list[int]  # the likeliest id in each one's place
    words: list[Word] | None  # None if the text was given as ids

    @property
    def logprob(self) -> float | None:
        """The sum of `logprobs`."""
        return total(self.logprobs.tolist())

    @property
    @in_default_mode
    def loss(self) -> float | None:
        """The mean negative log-probability of a token."""
        logprob = self.logprob
        return None if logprob is None else -logprob / len(self.tokens)

    @property
    def perplexity(self) -> float | None:
        """The exponential of `loss`."""
        loss = self.loss
        return None if loss is None else perplexity(loss)


@in_default_mode
def perplexity(loss: float) -> float:
    """The exponential of a loss, which is infinite beyond the range of a float."""
    try:
        return math.exp(loss)
    except OverflowError:
        return math.inf


class _Item(NamedTuple):
    """What a text's score needs besides the results of its passes."""

    text: str | None  # None if it was given as ids
    ids: list[int]
    scored: list[int]
    unscored: int  # 1 if nothing comes before the first token


class Scorer:
    """Scores texts with one set of options, which it checks at once."""

    def __init__(
        self,
        engine: Engine,
        to_ids: Callable[[str, Text], list[int]],
        tokenizer: Callable[[], Tokenizer],
        context: Text | None,
        bos: bool | None,
        eos: bool,
        stride: int | None,
    ) -> None:
        self._engine, self._to_ids, self._tokenizer = engine, to_ids, tokenizer
        window = engine.config.context_length
        self._stride = max(window // 2, 1) if stride is None else integer("stride", stride, 1, window)
        self._context = None if context is None else to_ids("context", context)
        self._bos = None if bos is None else flag("bos", bos)
        self._ending = [engine.config.eot_token] if flag("eos", eos) else []

    def one(self, text: Text) -> Score:
        """Score a text."""
        (result,) = Packer[_Item](self._engine, self._stride).score([self._job(self._context, text)])
        return self._finish(*result)

    def many(self, texts: Iterable[Text | tuple[Text | None, Text]]) -> Iterator[Score]:
        """Score texts and (context, text) pairs as they are asked for."""
        if not is_series(texts):
            raise unexpected("texts", "a list or other iterable of texts", texts)
        return self._scores(texts)

    def _scores(self, texts: Iterable[Text | tuple[Text | None, Text]]) -> Iterator[Score]:
        for index, result in enumerate(Packer[_Item](self._engine, self._stride).score(self._jobs(texts))):
            try:
                score = self._finish(*result)
            except Error as error:
                raise _in_item(index, error) from error
            yield score

    def _jobs(self, texts: Iterable[Any]) -> Iterator[tuple[_Item, list[int], int]]:
        for index, item in enumerate(texts):
            try:
                if not _is_pair(item):
                    job = self._job(self._context, item)
                elif not isinstance(item, tuple):
                    raise InputError("a (context, text) pair must be a tuple, not a list")
                elif self._context is None:
                    job = self._job(None if item[0] is None else self._to_ids("context", item[0]), item[1])
                else:
                    raise InputError("a (context, text) pair has its own context: leave out context=")
            except Error as error:
                raise _in_item(index, error) from error
            yield job

    def _job(self, context: list[int] | None, text: Text) -> tuple[_Item, list[int], int]:
        given = context or []
        if not given if self._bos is None else self._bos:
            given = [self._engine.config.eot_token, *given]
        ids = self._to_ids("text", text)
        sequence, first = [*given, *ids, *self._ending], max(len(given), 1)
        item = _Item(text if isinstance(text, str) else None, ids, sequence[first:], first - len(given))
        return item, sequence, first

    def _finish(self, item: _Item, logprobs: Floats, top: list[int]) -> Score:
        if not np.isfinite(logprobs).all():
            raise overflow_error(self._engine.precision)
        words = None
        if item.text is not None:
            spellings = list(map(self._tokenizer().token_bytes, item.ids)) if item.ids else []
            words = score_words(item.text, spellings, logprobs, item.unscored)
        return Score(item.scored, logprobs, top, words)


def _is_pair(item: object) -> bool:
    """Two ids are a text."""
    return (
        isinstance(item, tuple | list) and len(item) == 2 and any(isinstance(part, Iterable) for part in item)
    )


def _in_item(index: int, error: Error) -> Error:
    return type(error)(f"texts[{index}]: {error}")
