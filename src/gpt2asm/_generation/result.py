"""What a generation gives its caller."""

from dataclasses import dataclass, field
from typing import Literal

from gpt2asm._base.public import public

FinishReason = Literal["length", "eot", "stop", "context"]


@public
@dataclass(frozen=True)
class Generation:
    """What the model wrote after the prompt."""

    text: str | None  # It ends before any stop string, and is None if the model has no tokenizer.
    tokens: list[int]  # They include those of a stop string, but not an end-of-text that ended the run.
    seed: int  # Pass it again to get the same tokens.
    finish_reason: FinishReason  # `max_tokens`, end-of-text, a stop string, or a full context.
    # If they were asked for, the model's own log-probability of each of `tokens`, before any sampling option.
    logprobs: list[float] | None = field(default=None, kw_only=True, repr=False)
