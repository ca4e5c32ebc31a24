"""Gives a class or function its public name."""

from __future__ import annotations

from typing import TypeVar

_T = TypeVar("_T")


def public(defined: _T) -> _T:
    """Make pickles refer to it as `gpt2asm.<name>`, so that they load wherever it is defined later.

    `typing.get_type_hints` then looks for a class's names in `gpt2asm`, so a class whose fields have types of
    our own must be in a module without `from __future__ import annotations`. The price is that
    `inspect.getsource` cannot find the class.
    """
    defined.__module__ = "gpt2asm"
    return defined
