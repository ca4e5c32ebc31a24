"""Records joined to their scores, and the rows that they make."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpt2asm._base.errors import Error, InputError
from gpt2asm._model import Model
from gpt2asm._scoring import Score
from gpt2asm._tables.readers import Record, Row


@dataclass(frozen=True)
class Token:
    """A token of a text, or the end-of-text that closes it."""

    id: int
    spelling: bytes
    logprob: float | None


@dataclass(frozen=True)
class Result:
    """A record and its score."""

    number: int  # its place among all the records, from 1
    record: Record
    score: Score
    model: Model

    def tokens(self) -> list[Token]:
        """Every token, even a first one that has no score."""
        unscored = [] if self.score.unscored is None else [self.score.unscored]
        ids = unscored + self.score.tokens
        logprobs = [None] * len(unscored) + self.score.logprobs.tolist()
        spell = self.model.token_bytes
        return [Token(token, spell(token), logprob) for token, logprob in zip(ids, logprobs, strict=True)]

    def rows(self, by: str, *, name_file: bool) -> Iterator[Row]:
        """One row for the text, or one for each word or token. An empty text has one too."""
        record = self.record
        place: Row = {"file": record.source.path} if name_file else {}
        columns = record.columns
        if by != "text":
            place["text_number"] = self.number
            columns = {name: value for name, value in columns.items() if name != record.field}
        measures = self._measures(by)
        columns = _renamed(columns, {*place, *measures[0]})
        return (place | columns | each for each in measures)

    def _measures(self, by: str) -> list[Row]:
        score = self.score
        names: tuple[str, ...]
        values: list[tuple[object, ...]]
        if by == "word":
            names = "word", "start", "end", "logprob"
            values = [(word.text, word.start, word.end, word.logprob) for word in score.words or ()]
        elif by == "token":
            names = "token", "token_id", "logprob"
            values = [
                (token.spelling.decode(errors="backslashreplace"), token.id, token.logprob)
                for token in self.tokens()
            ]
        else:
            names = "logprob", "loss", "perplexity", "n_tokens"
            perplexity = None if score.perplexity == math.inf else score.perplexity
            values = [(score.logprob, score.loss, perplexity, len(score.tokens))]
        return [dict(zip(names, each, strict=True)) for each in values] or [dict.fromkeys(names)]


def score_records(
    model: Model,
    records: Iterable[Record],
    *,
    context: str | None,
    bos: bool | None,
    eos: bool,
    stride: int | None,
) -> Iterator[Result]:
    """Score records in order. A bad one raises, with its place, after the results of those before it."""
    waiting: deque[Record] = deque()
    unreadable: list[Error] = []

    def texts() -> Iterator[str | tuple[str, str]]:
        try:
            for record in records:
                waiting.append(record)
                yield record.text if record.context is None else (record.context, record.text)
        except Error as error:
            unreadable.append(error)

    try:
        scores = model.score_many(texts(), context=context, bos=bos, eos=eos, stride=stride)
        for number, score in enumerate(scores, 1):
            yield Result(number, waiting.popleft(), score, model)
    except InputError as error:
        if error.index is None:
            raise
        source, line = waiting[0].source, waiting[0].line
        cause = error.reason
        raise (source.error(line, cause) if line else InputError(f"{source}: {cause}")) from None
    if unreadable:
        raise unreadable[0]


def _renamed(columns: Row, taken: set[str]) -> Row:
    """The user's columns, with `input_` before each name that the results need."""
    renamed: Row = {}
    for name, value in columns.items():
        free = name
        while free in taken or free in renamed or (free != name and free in columns):
            free = f"input_{free}"
        renamed[free] = value
    return renamed
