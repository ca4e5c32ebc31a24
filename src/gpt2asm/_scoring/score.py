"""What scoring gives its caller."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

from gpt2asm._base.public import public
from gpt2asm._base.weights import Floats, Integers
from gpt2asm._host.float_mode import in_default_mode
from gpt2asm._scoring.words import Word, total

# An Extra is an attribute that the constructor and `dataclasses.replace` take, but that is not one of the
# dataclass's fields. Programs rely on `fields`, `asdict` and `astuple` giving the four of the first release.
if TYPE_CHECKING:
    _T = TypeVar("_T")
    Extra = Annotated[_T, "not a field"]
else:
    Extra = InitVar


class _Deferred(NamedTuple):
    compute: Callable[[], object]


def deferred(compute: Callable[[], object]) -> Any:
    """Stands for an attribute of a Score until it is read. The words of a long text take much memory."""
    return _Deferred(compute)


@public
@dataclass(frozen=True, eq=False)
class Score:
    """A text's score, in nats. With no scored token, `logprob`, `loss` and `perplexity` are None."""

    tokens: list[int]  # The scored ids.
    logprobs: Floats  # One for each of them.
    top: list[int]  # The likeliest id in each one's place.
    words: list[Word] | None  # None if the text was given as ids.
    _: KW_ONLY
    spans: Extra[Integers | None] = None  # Each token's start and end in the text, in characters.
    unscored: Extra[tuple[int, ...]] = ()  # The text's first id, if nothing came before it.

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

    if not TYPE_CHECKING:

        def __post_init__(self, *extras: object) -> None:
            for name, value in zip(_EXTRAS, extras, strict=True):
                object.__setattr__(self, name, value)

        def __getattribute__(self, name: str) -> object:
            value = object.__getattribute__(self, name)
            if name == "__dict__":
                for each in list(value):
                    getattr(self, each)
            elif type(value) is _Deferred:
                object.__setattr__(self, name, value := value.compute())
            return value

        def __getstate__(self) -> dict[str, object]:
            return self.__dict__  # Reading it computes whatever was deferred.


_EXTRAS = [name for name, field in Score.__dataclass_fields__.items() if field.kw_only]


@in_default_mode
def perplexity(loss: float) -> float:
    """The exponential of a loss, which is infinite beyond the range of a float."""
    try:
        return math.exp(loss)
    except OverflowError:
        return math.inf
