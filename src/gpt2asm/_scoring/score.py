"""What scoring gives its caller."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from gpt2asm._base.public import public
from gpt2asm._base.weights import Floats, Integers
from gpt2asm._host.float_mode import in_default_mode
from gpt2asm._scoring.words import Word, total


class Deferred(NamedTuple):
    """Stands for an attribute of a Score until it is read. The words of a long text take much memory."""

    source: object
    method: str | None = None  # The source's method that computes it, unless that has the attribute's name.


class _Extras:
    """The attributes of a Score beyond its four fields. Each is None unless scoring has set it.

    They are slots, since programs rely on `fields`, `asdict` and `vars` giving just the released four.
    """

    __slots__ = (
        "entropy",
        "part_tokens",
        "parts",
        "ranks",
        "spans",
        "top_logprobs",
        "top_tokens",
        "unscored",
        "word_tokens",
    )

    if TYPE_CHECKING:
        spans: Integers | None  # Each token's start and end in the text, in characters.
        unscored: int | None  # The text's first id, if nothing came before it.
        parts: list[Word] | None  # One for each item, if the text was given as Parts.
        word_tokens: list[range] | None  # For each word, the places of its tokens in `tokens`.
        part_tokens: list[range] | None  # The same for each part.
        entropy: Floats | None  # That of the distribution from which each token was predicted.
        ranks: Integers | None  # Each token's place in that distribution, from 1.
        top_tokens: Integers | None  # The likeliest ids in each place, as (tokens, k).
        top_logprobs: Floats | None  # Their log-probabilities.
    else:

        def __getattr__(self, name: str) -> None:
            if name not in _Extras.__slots__:
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

        def __getattribute__(self, name: str) -> object:
            value = object.__getattribute__(self, name)
            if name == "__dict__":
                for each in list(value):
                    getattr(self, each)
            elif type(value) is Deferred:
                object.__setattr__(self, name, value := getattr(value.source, value.method or name)())
            return value

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {name: getattr(self, name) for name in _Extras.__slots__}

    def __setstate__(self, state: dict[str, object]) -> None:
        for name, value in state.items():
            object.__setattr__(self, name, value)


@public
@dataclass(frozen=True, eq=False)
class Score(_Extras):
    """A text's score, in nats. With no scored token, `logprob`, `loss` and `perplexity` are None."""

    tokens: list[int]  # The scored ids.
    logprobs: Floats  # One for each of them.
    top: list[int]  # The likeliest id in each one's place.
    words: list[Word] | None  # None if the text was given as ids.

    @property
    def logprob(self) -> float | None:
        """The sum of `logprobs`."""
        return total(self.logprobs.data) if len(self.logprobs) else None

    @property
    @in_default_mode
    def loss(self) -> float | None:
        """The mean negative log-probability of a token."""
        logprob = self.logprob
        return None if logprob is None else -logprob / len(self.logprobs)

    @property
    def perplexity(self) -> float | None:
        """The exponential of `loss`."""
        loss = self.loss
        return None if loss is None else perplexity(loss)


@public
@dataclass(frozen=True)
class Candidate:
    """A token that may come next."""

    token: int
    text: str | None  # None if the model has no tokenizer.
    logprob: float


def new_score(**attributes: object) -> Score:
    """A Score with these fields and extras, any of which may be Deferred."""
    score = object.__new__(Score)
    score.__setstate__(attributes)
    return score


@in_default_mode
def perplexity(loss: float) -> float:
    """The exponential of a loss, which is infinite beyond the range of a float."""
    try:
        return math.exp(loss)
    except OverflowError:
        return math.inf
