"""Chooses how far a draft guesses ahead. It reads a clock, but its choice changes only the speed."""

from __future__ import annotations

import math

from gpt2asm._generation.sampling import Sampling

_DEEPEST = 15  # guesses in a round. Beyond 16 rows, arithmetic sets the time of a pass.
_READ_PER_GUESS = 10  # In the time of one guess, a draft reads at least this many tokens of a prompt.
_RISE = 1.05  # A time that is noted may raise the estimate by this factor, since most long times are noise.
_PRIOR_GUESSES = 3  # The expected rate counts for this many guesses ...
_MEMORY = 0.96  # ... and those that were really made fade by this factor at each round,
_IDLE_MEMORY = 0.99  # or by this one if it has no guesses.


class Costs:
    """The seconds that guessing and checking have lately taken, for one model."""

    def __init__(self) -> None:
        self._guess = math.inf
        self._checks = [math.inf] * (_DEEPEST + 1)  # by the number of guesses

    def note_guess(self, seconds: float) -> None:
        """Learn from one step of the draft."""
        self._guess = min(seconds, _RISE * self._guess)

    def note_check(self, guesses: int, seconds: float) -> None:
        """Learn from one pass of the model."""
        self._checks[guesses] = min(seconds, _RISE * self._checks[guesses])

    def estimates(self) -> tuple[float, list[float]]:
        """A guess, and a check of each depth. What has not been timed counts as cheap, so it is tried."""
        checks = self._checks[:1]
        for depth, timed in enumerate(self._checks[1:], 1):
            checks.append(checks[-1] if timed == math.inf else min(self._checks[depth:]))
        return checks[0] / 3 if self._guess == math.inf else self._guess, checks


class Pacer:
    """Follows the share of guesses that are kept in one call."""

    def __init__(self, costs: Costs, sampling: Sampling) -> None:
        self._costs = costs
        self._expected = 0.95 if not sampling.temperature else 0.85 if sampling.prunes else 0.65
        self._kept = self._judged = 0.0

    def note(self, guesses: int, kept: int) -> None:
        """Learn from a round. Those with no guesses lead back to the expected rate, and to another try."""
        memory = _MEMORY if guesses else _IDLE_MEMORY
        self._kept = memory * self._kept + kept
        self._judged = memory * self._judged + min(kept + 1, guesses)

    def depth(self, most: int, likely: int, unread: int) -> int:
        """The guesses that make tokens cheapest, when `most` tokens may follow and `likely` are expected to.

        It is 0 if they would not make up for the `unread` tokens, which the draft must catch up on.
        """
        guess, checks = self._costs.estimates()
        if checks[0] == math.inf:
            return 0
        rate = (self._kept + _PRIOR_GUESSES * self._expected) / (self._judged + _PRIOR_GUESSES)
        cheapest, depth = min(
            ((depth * guess + check) * (1 - rate) / (1 - rate ** (depth + 1)), depth)
            for depth, check in enumerate(checks[:most])
        )
        return depth if likely * (checks[0] - cheapest) > unread * guess / _READ_PER_GUESS else 0
