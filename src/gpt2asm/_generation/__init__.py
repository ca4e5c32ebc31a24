"""Generating text: the decoding loop, sampling and stopping."""

from gpt2asm._generation.result import Generation

__all__ = ["Generation"]  # Released pickles look for it here.
