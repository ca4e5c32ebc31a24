"""Gives records to a model, and joins each to its score."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from gpt2asm._base.errors import Error, InputError
from gpt2asm._model import Model
from gpt2asm._scoring import Score
from gpt2asm._scoring.texts import Parts
from gpt2asm._tables.groups import GroupedTable
from gpt2asm._tables.readers import Record
from gpt2asm._tables.results import Measures, Result


class RecordScorer:
    """Scores records in order. A bad one raises, with its place, after the results of those before it."""

    def __init__(self, model: Model, measures: Measures, settings: dict[str, Any]) -> None:
        """`settings` are the arguments of `score_many` other than the measures."""
        self.tokens = 0  # scored so far
        self._model, self._measures = model, measures
        self._arguments = settings | measures._asdict()
        del self._arguments["bits"]
        self._numbers = count(1)
        model.score_many([], **self._arguments)  # This checks the arguments, even if no record comes.

    def score_bursts(self, bursts: Iterable[Iterable[Record]]) -> Iterator[Result | None]:
        """Score each record as a text. None follows each burst, and says that the next may be a while."""
        for burst in bursts:
            for record, score in self._scores((record, record.context, record.text) for record in burst):
                yield Result(next(self._numbers), record, score, self._model, self._measures)
            yield None

    def score_groups(self, tables: Iterable[GroupedTable]) -> Iterator[Result]:
        """Score each record as a part of its group's text."""
        for groups, members in tables:
            firsts = {member.group: member.record for member in reversed(members)}
            texts = ((firsts[index], each.context, Parts(each.parts)) for index, each in enumerate(groups))
            coming = self._scores(texts)
            scores: list[Score] = []
            for record, group, part in members:
                if group == len(scores):
                    scores.append(next(coming)[1])
                yield Result(next(self._numbers), record, scores[group], self._model, self._measures, part)

    def _scores(
        self, items: Iterable[tuple[Record, str | None, str | Parts]]
    ) -> Iterator[tuple[Record, Score]]:
        """Score each text after its context. Its record is blamed if that fails."""
        waiting: deque[Record] = deque()
        unreadable: list[Error] = []

        def texts() -> Iterator[str | Parts | tuple[str, str | Parts]]:
            try:
                for record, context, text in items:
                    waiting.append(record)
                    yield text if context is None else (context, text)
            except Error as error:
                unreadable.append(error)

        try:
            for score in self._model.score_many(texts(), **self._arguments):
                self.tokens += len(score.tokens)
                yield waiting.popleft(), score
        except InputError as error:
            if error.index is None:
                raise
            source, line = waiting[0].source, waiting[0].line
            cause = f"in this row's group, {error.reason}" if waiting[0].group_by else error.reason
            raise (source.error(line, cause) if line else InputError(f"{source}: {cause}")) from None
        if unreadable:
            raise unreadable[0]
