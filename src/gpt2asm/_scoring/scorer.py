"""From texts and their contexts to scores."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpt2asm._base.arguments import flag, integer, unexpected
from gpt2asm._base.errors import Error, InputError, blame, hint
from gpt2asm._base.weights import Floats, TokenIds
from gpt2asm._engine import Engine, KVCache, Piece
from gpt2asm._engine.meter import Measured, Measures
from gpt2asm._engine.rows import Ids
from gpt2asm._formats.vocabulary import Vocabulary
from gpt2asm._scoring.scheduler import Job, Scheduler
from gpt2asm._scoring.score import Deferred, Score, new_score
from gpt2asm._scoring.texts import Joined, Parts, join, runs_on, several
from gpt2asm._scoring.words import ScoredText

Text = str | Parts | Ids

_ANY_TOKEN = 0  # It stands where a prediction is wanted, but no score.
_OF_THE_TEXT = ("words", "spans", "word_tokens", "parts", "part_tokens")
_RUNS_ON = (
    "a context and its text have no space between them, so they are read as one word: "
    'pass separator=" " (--separator " ") to add one, or separator="" if that is meant'
)


class _Context(NamedTuple):
    text: str  # It is empty if the context was given as ids.
    ids: Ids


class _Item(NamedTuple):
    """What a text's score needs besides the results of its passes."""

    joined: Joined | None  # None if it was given as ids.
    ids: TokenIds  # The text's, and any closing end-of-text.
    skipped: int  # 1 if nothing comes before the first of them.
    runs_on: bool
    vocabulary: Vocabulary  # The one that encoded it.


class Scorer:
    """Scores texts with one set of options, which it checks at once. docs/scoring.md describes them."""

    def __init__(
        self,
        engine: Engine,
        vocabulary: Vocabulary,
        *,
        context: Text | None = None,
        bos: bool | None = None,
        eos: bool = False,
        stride: int | None = None,
        separator: str | None = None,
        word_correction: bool = False,
        entropy: bool = False,
        ranks: bool = False,
        top_k: int | None = None,
    ) -> None:
        self._engine, self._vocabulary = engine, vocabulary
        self._following = replace(vocabulary, follows=True)
        config = engine.config
        window = config.context_length
        self._stride = max(window // 2, 1) if stride is None else integer("stride", stride, 1, window)
        if not isinstance(separator, str | None):
            raise unexpected("separator", "a string or None", separator)
        self._separator, self._hinted = separator, False
        self._context = None if context is None else self._read_context(context)
        self._bos = None if bos is None else flag("bos", bos)
        self._eos = flag("eos", eos)
        self._start = [] if config.bos_token is None and not bos else [vocabulary.start("bos=True (--bos)")]
        self._end = vocabulary.end("eos=True (--eos)") if eos else _ANY_TOKEN
        self._measures = Measures(
            flag("entropy", entropy),
            flag("ranks", ranks),
            0 if top_k is None else min(integer("top_k", top_k, 1), config.vocab_size),
            flag("word_correction", word_correction),
        )
        self._sets = self._boundary_sets() if word_correction else None

    def one(self, text: Text) -> Score:
        """Score a text."""
        (result,) = self._scheduler().score([self._job(self._context, text)])
        return self._finish(*result)

    def many(self, texts: Iterable[Text | tuple[Text | None, Text]]) -> Generator[Score, None, None]:
        """Score texts and (context, text) pairs as they are asked for."""
        return self._scores(several("texts", texts, "a list or other iterable of texts"))

    def following(self, text: Text) -> Score:
        """Measure the prediction after a text, and nothing else."""
        _, (sequence, _) = self._job(None, text)
        if not len(sequence):
            raise InputError("with an empty text and no start token, there is nothing to predict from")
        sequence = np.append(sequence, np.int32(_ANY_TOKEN))
        last = _Item(None, sequence[-1:], 0, False, self._vocabulary), Job(sequence, len(sequence) - 1)
        (result,) = self._scheduler().score([last])
        return self._finish(*result)

    def _scheduler(self) -> Scheduler[_Item]:
        def run(pieces: Sequence[Piece], picks: Ids, targets: Ids, cache: KVCache | None) -> Measured:
            return self._engine.measure(pieces, picks, targets, cache, self._measures, self._sets)

        return Scheduler(self._engine, self._stride, run)

    def _boundary_sets(self) -> Floats:
        """The ids that start with a space, and those that do not. Both include end-of-text."""
        size = self._engine.config.vocab_size
        if not (spaced := self._vocabulary.tokenizer().spaced[:size]).any():
            raise InputError(
                "the word correction needs tokens that start with a space, but the model has none"
            )
        sets = np.zeros((2, size), np.float32)
        sets[:, : len(spaced)] = spaced, ~spaced
        sets[:, list(self._vocabulary.endings)] = 1
        return sets

    def _scores(self, texts: Iterable[Any]) -> Generator[Score, None, None]:
        for index, result in enumerate(self._scheduler().score(self._jobs(texts))):
            try:
                score = self._finish(*result)
            except Error as error:
                raise blame(error, "texts", index) from error
            yield score

    def _jobs(self, texts: Iterable[Any]) -> Iterator[tuple[_Item, Job]]:
        for index, item in enumerate(texts):
            try:
                if not _is_pair(item):
                    job = self._job(self._context, item)
                elif not isinstance(item, tuple):
                    raise InputError("a (context, text) pair must be a tuple, not a list")
                elif self._context is None:
                    job = self._job(None if item[0] is None else self._read_context(item[0]), item[1])
                else:
                    raise InputError("a (context, text) pair has its own context: leave out context=")
            except Error as error:
                raise blame(error, "texts", index) from error
            yield job

    def _read_context(self, context: Text) -> _Context:
        if not isinstance(context, str | Parts):
            return _Context("", self._vocabulary.ids("context", context))
        text = join(context, self._separator).text
        text = text.rstrip() if self._separator else text
        return _Context(text, self._vocabulary.ids("context", text))

    def _job(self, context: _Context | None, text: Text) -> tuple[_Item, Job]:
        before, given = context or _Context("", [])
        follows = len(given) > 0
        joined, run_on, vocabulary = None, False, self._vocabulary
        if isinstance(text, str | Parts):
            joined = join(text, self._separator, after_context=follows)
            mid_text = follows and bool(joined.encoded) and not self._is_marker(int(given[-1]))
            vocabulary = self._following if mid_text else vocabulary
            own = vocabulary.ids("text", joined.encoded)
            run_on = (
                self._measures.sets and mid_text and self._is_one_word(int(given[-1]), joined.encoded, own)
            )
            if self._separator is None and not self._hinted and runs_on(before, joined.encoded):
                self._hinted = True
                hint(_RUNS_ON)
        else:
            own = self._vocabulary.ids("text", text)
            if self._separator and follows:
                raise InputError("a separator goes before a string, but the text is ids: leave it out")
        start = self._start if (not follows if self._bos is None else self._bos) else []
        # The word correction needs the prediction after the last token, whether or not that is scored.
        looks_on = bool(self._measures.sets and joined and not self._eos)
        pieces = [start, given, own, [self._end] * (self._eos or looks_on)]
        sequence = np.concatenate([np.asarray(piece, np.int32) for piece in pieces])
        lead = len(start) + len(given)
        item = _Item(joined, sequence[lead : len(sequence) - looks_on], int(not lead), run_on, vocabulary)
        return item, Job(sequence, max(lead, 1))

    def _is_marker(self, token: int) -> bool:
        """Whether a token is a special one, after which a text begins afresh."""
        special = self._vocabulary.tokenizer().special.values()
        return token in self._vocabulary.endings or token in self._start or token in special

    def _is_one_word(self, last: int, text: str, ids: Ids) -> bool:
        """Whether a text starts inside the word of its context's last token."""
        tokenizer = self._vocabulary.tokenizer()
        if last >= tokenizer.size:
            return False
        spaced = text[:1].isspace() or (
            len(ids) and tokenizer.spaced[ids[0]]
        )  # A tokenizer may add the space.
        return not spaced and not tokenizer.token_bytes(last)[-1:].isspace()

    def _finish(self, item: _Item, measured: Measured) -> Score:
        joined, ids, skipped, run_on, vocabulary = item
        measured = measured or self._measures.nothing()
        if not np.isfinite(measured["logprobs"]).all():
            raise self._engine.overflow_error()
        boundaries, tokens = measured.pop("sets", None), ids[skipped:]
        found: dict[str, Any] = {name: values[: len(tokens)] for name, values in measured.items()}
        attributes = {"tokens": tokens, "logprobs": None, "top": None, "words": None} | found
        for name in "tokens", "top":  # As lists, these would be most of a long text's memory.
            attributes[name] = Deferred(attributes[name], "tolist")
        if skipped and len(ids) > self._eos:
            attributes["unscored"] = int(ids[0])
        if joined:
            tokenizer, logprobs = (
                vocabulary.tokenizer() if joined.encoded else None,
                found["logprobs"].copy(),
            )
            text = ScoredText(joined, tokenizer, ids, self._eos, skipped, logprobs, run_on, boundaries)
            attributes |= dict.fromkeys(_OF_THE_TEXT, Deferred(text))
        return new_score(**attributes)


def _is_pair(item: object) -> bool:
    """Whether an item is a context and a text. Two ids are a text."""
    return (
        isinstance(item, tuple | list) and len(item) == 2 and any(isinstance(part, Iterable) for part in item)
    )
