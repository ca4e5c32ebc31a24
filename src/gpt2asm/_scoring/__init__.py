"""Scoring text: windows, passes and words."""

from gpt2asm._scoring.score import Score

__all__ = ["Score"]  # Released pickles look for it here.
