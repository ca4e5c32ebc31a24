"""Scoring text: windows, passes and words."""

from gpt2asm._scoring.scorer import Score

__all__ = ["Score"]  # Released pickles look for it here.
