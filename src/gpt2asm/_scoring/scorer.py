"""From texts and their contexts to scores."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gpt2asm._base.arguments import flag, integer, is_series, unexpected
from gpt2asm._base.errors import Error, InputError, blame
from gpt2asm._base.weights import Floats, Integers
from gpt2asm._engine import Engine
from gpt2asm._engine.rows import Ids
from gpt2asm._formats.tokenizer import Tokenizer
from gpt2asm._scoring.passes import Scheduler
from gpt2asm._scoring.score import Score, deferred, new_score
from gpt2asm._scoring.words import score_words

Text = str | Ids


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
        (result,) = Scheduler[_Item](self._engine, self._stride).score([self._job(self._context, text)])
        return self._finish(*result)

    def many(self, texts: Iterable[Text | tuple[Text | None, Text]]) -> Generator[Score, None, None]:
        """Score texts and (context, text) pairs as they are asked for."""
        if not is_series(texts):
            raise unexpected("texts", "a list or other iterable of texts", texts)
        return self._scores(texts)

    def _scores(self, texts: Iterable[Text | tuple[Text | None, Text]]) -> Generator[Score, None, None]:
        for index, result in enumerate(Scheduler[_Item](self._engine, self._stride).score(self._jobs(texts))):
            try:
                score = self._finish(*result)
            except Error as error:
                raise blame(error, "texts", index) from error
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
                raise blame(error, "texts", index) from error
            yield job

    def _job(self, context: list[int] | None, text: Text) -> tuple[_Item, list[int], int]:
        given = context or []
        starts_with_bos = not given if self._bos is None else self._bos  # By default a context replaces it.
        if starts_with_bos:
            given = [self._engine.config.eot_token, *given]
        ids = self._to_ids("text", text)
        sequence, first = [*given, *ids, *self._ending], max(len(given), 1)
        item = _Item(text if isinstance(text, str) else None, ids, sequence[first:], first - len(given))
        return item, sequence, first

    def _finish(self, item: _Item, logprobs: Floats, top: list[int]) -> Score:
        if not np.isfinite(logprobs).all():
            raise self._engine.overflow_error()
        text, ids, skipped = item.text, np.array(item.ids, np.int32), item.unscored
        known = {"tokens": item.scored, "logprobs": logprobs, "top": top}
        unscored = item.ids[0] if skipped and item.ids else None
        if text is None:
            return new_score(**known, words=None, unscored=unscored)
        tokenizer, kept = self._tokenizer() if text else None, logprobs.copy()

        def spans() -> Integers:
            """Those of the scored tokens. A closing end-of-text has an empty span at the text's end."""
            own = tokenizer.spans(text, ids.tolist()) if tokenizer else np.empty((0, 2), np.int64)
            return np.concatenate([own, [[len(text)] * 2]])[skipped:][: len(kept)]

        words = deferred(lambda: score_words(text, spans()[:, 0], kept))
        return new_score(**known, words=words, spans=deferred(spans), unscored=unscored)


def _is_pair(item: object) -> bool:
    """Two ids are a text."""
    return (
        isinstance(item, tuple | list) and len(item) == 2 and any(isinstance(part, Iterable) for part in item)
    )
