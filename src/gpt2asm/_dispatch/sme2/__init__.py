"""Lets the machine decide how SME2 is used. Its bits are NEON's, so the choice changes only the speed."""

from gpt2asm._dispatch.sme2.choice import NAME, PRECISIONS, absence, choose, summary

__all__ = ["NAME", "PRECISIONS", "absence", "choose", "summary"]
