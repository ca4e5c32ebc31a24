"""Notices a special token in a command's texts, which is ordinary text unless the user says otherwise."""

from __future__ import annotations

import re

from gpt2asm._base.errors import hint
from gpt2asm._model import Model


class SpecialWatch:
    """Says so once. It has nothing to say if special tokens are being `read`."""

    def __init__(self, model: Model, *, read: bool) -> None:
        tokens = () if read else model.special_tokens
        self._pattern = re.compile("|".join(map(re.escape, tokens))) if tokens else None

    def __call__(self, text: str | None) -> None:
        """Look at a text, if there is one."""
        if self._pattern and text and (found := self._pattern.search(text)):
            self._pattern = None
            hint(f"{found[0]!r} is read as ordinary text: to read it as one token, pass --special-tokens")
