"""Tiny models, sample files and references that the tests share."""
