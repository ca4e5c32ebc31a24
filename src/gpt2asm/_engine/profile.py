"""Time per stage, for GPT2A_PROFILE."""

from __future__ import annotations

from collections import Counter

from gpt2asm._engine.steps import Plan


class Profile:
    """Adds up the ticks that the executor leaves in a plan's steps."""

    def __init__(self) -> None:
        self.ticks: Counter[str] = Counter()
        self.seconds = 0.0
        self.passes = 0

    def add(self, plan: Plan, seconds: float) -> None:
        """Take the counts of one run of a plan."""
        for stage, step in zip(plan.stages, plan.steps, strict=False):
            self.ticks[stage] += step.ticks
            step.ticks = 0
        self.seconds += seconds
        self.passes += "embed" in plan.stages

    def report(self) -> str:
        """A table of the stages. The wall clock gives the total, because a counter's rate may be unknown."""
        total = self.ticks.total() or 1
        lines = [f"{'stage':<10}{'ms':>12}{'share':>8}"]
        for stage, ticks in self.ticks.items():
            lines.append(f"{stage:<10}{1000 * self.seconds * ticks / total:>12.2f}{ticks / total:>8.1%}")
        lines.append(f"{'total':<10}{1000 * self.seconds:>12.2f}  in {self.passes} passes")
        return "\n".join(lines)
