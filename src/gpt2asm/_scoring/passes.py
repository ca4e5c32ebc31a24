"""Cuts sequences into windows, and packs the windows into passes with no padding."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from gpt2asm._base.weights import Floats
from gpt2asm._engine import Engine, Piece
from gpt2asm._engine.kv_cache import KVCache, slots_for

Label = TypeVar("Label")

_WORTH_KEEPING = 32  # tokens: a shorter context costs little to compute again in each pass


class Window(NamedTuple):
    """The model reads `prefix`, which windows may share, then `own`. The last rows predict `targets`."""

    prefix: tuple[int, ...]
    own: list[int]
    targets: list[int]


def windows(sequence: list[int], first: int, size: int, stride: int) -> Iterator[Window]:
    """Cut up a sequence to score its tokens from `first` on.

    Windows start at multiples of `stride` and read `size` tokens. A token goes to the earliest that can
    predict it, which is the one that gives it the most context.
    """
    given = first
    for start in range(0, len(sequence), stride):
        if first < (stop := min(start + size + 1, len(sequence))):
            split = max(start, given)
            yield Window(tuple(sequence[start:split]), sequence[split : stop - 1], sequence[first:stop])
            first = stop


class _Result(NamedTuple):
    logprobs: list[float]
    top: list[int]


class _Pass:
    """The windows of one pass. Each distinct prefix is computed once."""

    def __init__(self, engine: Engine, cache: KVCache | None = None) -> None:
        self._engine = engine
        self._cache = cache  # if given, it already holds the first window's prefix
        self._pieces: list[Piece] = []
        self._picks: list[int] = []
        self._targets: list[int] = []
        self._results: list[tuple[_Result, int]] = []  # where each window's results go, and how many
        self._prefixes: dict[tuple[int, ...], tuple[int, int]] = {}  # the first slot and the last row
        self._keepable: tuple[int, ...] = ()  # a long prefix at slot 0
        self._rows = self._slots = 0
        self._slot_limit = engine.transient_slots

    def fits(self, window: Window) -> bool:
        prefix = 0 if window.prefix in self._prefixes else len(window.prefix)
        return (
            self._rows + prefix + len(window.own) <= self._engine.capacity
            and len(self._picks) + len(window.targets) <= self._engine.capacity
            and self._slots + slots_for(prefix) + slots_for(len(window.own)) <= self._slot_limit
        )

    def add(self, window: Window, result: _Result) -> None:
        prefix, own, targets = window
        if prefix and prefix not in self._prefixes:
            self._add_prefix(prefix)
        prefix_slot, prefix_row = self._prefixes.get(prefix, (0, 0))
        if len(targets) > len(own):
            self._picks.append(prefix_row)
        if own:
            self._pieces.append(Piece(own, self._slots, 0, prefix_slot, len(prefix)))
            self._rows += len(own)
            self._slots += slots_for(len(own))
            self._picks += range(self._rows - min(len(own), len(targets)), self._rows)
        self._targets += targets
        self._results.append((result, len(targets)))

    def run(self, following: Window | None = None) -> _Pass:
        """Fill in the results and return the next pass, which inherits the context if `following` has it."""
        keep = bool(following and self._keepable and following.prefix == self._keepable)
        cache = self._cache or (KVCache(self._engine.config, self._slot_limit) if keep else None)
        if self._pieces:
            logprobs, top = self._engine.score(self._pieces, self._picks, self._targets, cache)
            end = 0
            for result, count in self._results:
                start, end = end, end + count
                result.logprobs.extend(logprobs[start:end].tolist())
                result.top.extend(top[start:end].tolist())
        return _Pass(self._engine, cache if keep else None)

    def _add_prefix(self, prefix: tuple[int, ...]) -> None:
        cached = 0
        if not self._pieces and len(prefix) >= _WORTH_KEEPING:
            self._keepable = prefix
            self._slot_limit = 2 * self._engine.capacity  # a kept cache has every layer, so it is smaller
            if self._cache:
                cached = len(prefix) - 1  # the last row runs again, to predict each text's first token
        self._pieces.append(Piece(prefix[cached:], self._slots, cached))
        self._rows += len(prefix) - cached
        self._prefixes[prefix] = self._slots, self._rows - 1
        self._slots += slots_for(len(prefix))


class Scheduler(Generic[Label]):
    """Scores a stream of sequences in order. It reads ahead by one pass at most."""

    def __init__(self, engine: Engine, stride: int) -> None:
        self._engine, self._stride = engine, stride
        self._pass = _Pass(engine)
        self._waiting: deque[tuple[Label, _Result]] = deque()

    def score(
        self, jobs: Iterable[tuple[Label, list[int], int]]
    ) -> Iterator[tuple[Label, Floats, list[int]]]:
        """For each label, sequence and first index to score: the label, log-probabilities and likeliest ids.

        If `jobs` raises an error, the results before it come first.
        """
        jobs = iter(jobs)
        while True:
            try:
                label, sequence, first = next(jobs)
            except StopIteration:
                break
            except Exception:
                yield from self._flush()
                raise
            result = _Result([], [])
            for window in windows(sequence, first, self._engine.config.context_length, self._stride):
                if not self._pass.fits(window):
                    yield from self._flush(window)
                self._pass.add(window, result)
            self._waiting.append((label, result))
            if len(self._waiting) > self._engine.capacity:  # empty texts fill no pass
                yield from self._flush()
        yield from self._flush()

    def _flush(self, following: Window | None = None) -> Iterator[tuple[Label, Floats, list[int]]]:
        self._pass = self._pass.run(following)
        while self._waiting:
            label, result = self._waiting.popleft()
            yield label, np.array(result.logprobs, np.float32), result.top
