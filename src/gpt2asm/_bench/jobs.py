"""The work that every engine is timed on."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pydoc_data.topics import topics
from typing import NamedTuple, Protocol

from gpt2asm._base.weights import Config, Floats
from gpt2asm._model import Model

WINDOW = 64  # tokens in the short pass, and in each window on which accuracy is measured
NEW_TOKENS = 32
WARM_UP_TOKENS = 4


class Runner(Protocol):
    """An engine with a model loaded."""

    def logits(self, ids: list[int]) -> Floats:
        """The logits at every position, (tokens, vocabulary)."""

    def generate(self, first: int, count: int) -> list[int]:
        """The likeliest `count` tokens after one, each from a pass of its own with a KV cache."""


class Ours:
    """gpt2asm, through its public interface."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def logits(self, ids: list[int]) -> Floats:
        return self.model.logits(ids)

    def generate(self, first: int, count: int) -> list[int]:
        return self.model.generate([first], max_tokens=count, temperature=0, stop_at_eot=False).tokens


class Job(NamedTuple):
    """A pass that returns all its logits, or the generation of so many tokens."""

    tokens: int
    generates: bool = False

    @property
    def name(self) -> str:
        return "generation" if self.generates else f"{self.tokens:,}-token pass"

    @property
    def long(self) -> bool:
        return self.tokens > 4 * WINDOW

    def time(self, runner: Runner, ids: Sequence[int]) -> float:
        """The seconds that it takes, after a warm-up that wakes the threads and touches every weight."""
        short = Job(min(WARM_UP_TOKENS, self.tokens), generates=True)
        (short if self.generates or self.long else self)._run(runner, ids)
        return self._run(runner, ids)

    def _run(self, runner: Runner, ids: Sequence[int]) -> float:
        given, began = list(ids[: self.tokens]), time.perf_counter()
        if self.generates:
            runner.generate(given[0], self.tokens)
        else:
            runner.logits(given)
        return time.perf_counter() - began

    def operations(self, config: Config) -> int:
        """In a pass. A multiply-add is two, and only the causal half of attention counts."""
        attention = config.n_layer * config.n_embd * self.tokens * (self.tokens + 1)
        return 2 * (self.tokens * matrix_weights(config) + attention)


def jobs(config: Config) -> list[Job]:
    """A short pass, one that fills the context, and generation."""
    context = config.context_length
    return [*map(Job, sorted({min(WINDOW, context), context})), Job(min(NEW_TOKENS, context), generates=True)]


def matrix_weights(config: Config) -> int:
    """The weights that each token is multiplied by."""
    block = config.n_embd * (4 * config.n_embd + 2 * config.n_inner)
    return config.n_layer * block + config.n_embd * config.vocab_size


def sample_ids(model: Model, count: int) -> list[int]:
    """Prose that int8 is not calibrated on: Python's manual. With no tokenizer, its bytes stand for ids."""
    text = " ".join(" ".join(topics[name] for name in sorted(topics)).split())[: 8 * count]
    ids = model.encode(text) if model.has_tokenizer else [b % model.config.vocab_size for b in text.encode()]
    return ids[:count]


def windows(ids: Sequence[int], count: int, config: Config) -> list[list[int]]:
    """The first `count` short windows."""
    size = min(WINDOW, config.context_length)
    return [list(ids[size * i : size * (i + 1)]) for i in range(count)]
