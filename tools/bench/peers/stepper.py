"""Generation and scoring for the engines that leave both to their caller."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gpt2asm._base.weights import Floats
from gpt2asm._bench.runner import Sampler, Texts

_LEAST_FILLED = 0.75  # No row of a batch has less of its length than this filled by its own text.


class Stepper(ABC):
    """A subclass replaces `chooser` and `logprobs` if its engine has its own."""

    @abstractmethod
    def begin(self, batch: int, length: int) -> None:
        """Empty the KV cache, and make room for so many texts of that length."""

    @abstractmethod
    def forward(self, rows: Texts, seen: int, wanted: int) -> Any:
        """The logits of each row's last ids, (rows, wanted, vocabulary). The rows follow `seen` tokens."""

    def chooser(self, sampler: Sampler) -> Callable[[Any], list[int]]:
        """A function from (rows, vocabulary) logits to a token for each row."""
        if sampler.greedy:
            return lambda logits: np.asarray(logits).argmax(axis=1).tolist()
        one = partial(draw, sampler, np.random.default_rng(sampler.seed))
        return lambda logits: list(map(one, logits))

    def logprobs(self, logits: Any, targets: list[int]) -> Any:
        """The log-probability of each row's target. It takes a row at a time, which stays in the cache."""
        found, scratch = np.empty(len(targets), np.float32), np.empty_like(logits[0])
        for index, (row, target) in enumerate(zip(logits, targets, strict=True)):
            shifted = np.subtract(row, row.max(), out=scratch)[target]
            found[index] = shifted - np.log(np.exp(scratch, out=scratch).sum())
        return found

    def logits(self, ids: list[int]) -> Any:
        self.begin(1, len(ids))
        return self.forward([ids], 0, len(ids))[0]

    def generate(self, prompts: Texts, count: int, sampler: Sampler) -> Texts:
        self.begin(len(prompts), len(prompts[0]) + count)
        choose, rows, seen, steps = self.chooser(sampler), prompts, 0, []
        for _ in range(count):
            steps.append(choose(self.forward(rows, seen, 1)[:, 0]))
            rows, seen = [[token] for token in steps[-1]], seen + len(rows[0])
        return [list(tokens) for tokens in zip(*steps, strict=True)]

    def score(self, texts: Texts) -> list[Floats]:
        """Padding comes after a text, where it changes nothing."""
        found = {}
        for batch in batches(texts):
            length = len(texts[batch[0]]) - 1
            self.begin(len(batch), length)
            logits = self.forward([(texts[i] + [0] * length)[:length] for i in batch], 0, length)
            for i, rows in zip(batch, logits, strict=True):
                found[i] = self.logprobs(rows[: len(texts[i]) - 1], texts[i][1:])
        return [found[i] for i in range(len(texts))]


def batches(texts: Texts) -> Iterator[list[int]]:
    """The indices of texts whose lengths are alike, longest first, so that little goes to padding."""
    left = sorted(range(len(texts)), key=lambda i: -len(texts[i]))
    while left:
        count = sum(len(texts[i]) >= _LEAST_FILLED * len(texts[left[0]]) for i in left)
        yield left[:count]
        del left[:count]


def draw(sampler: Sampler, random: np.random.Generator, logits: Floats) -> int:
    """Sample one token. It sorts only values, which NumPy does far faster than it sorts indices."""
    if sampler.top_k:
        least = np.partition(logits, -sampler.top_k)[-sampler.top_k]
    else:
        falling = np.sort(logits)[::-1]
        totals = np.exp(falling - falling[0]).cumsum()
        least = falling[np.searchsorted(totals, totals[-1] * sampler.top_p)]
    kept = np.flatnonzero(logits >= least)
    totals = np.exp(logits[kept] - logits[kept].max()).cumsum()
    return int(kept[np.searchsorted(totals, totals[-1] * np.float32(random.random()))])
