"""Keeps the caller's rounding and flush-to-zero modes out of Python's and NumPy's arithmetic."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from typing import ParamSpec, TypeVar

from gpt2asm._host import library

_P = ParamSpec("_P")
_R = TypeVar("_R")
_T = TypeVar("_T")


def in_default_mode(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Run a function in the default mode, and then put the caller's back.

    This is no context manager, since Ctrl-C can strike on the way into an `__exit__` written in Python.
    """

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        if not (mode := library.function("get_float_mode")()):
            return function(*args, **kwargs)
        set_mode = library.function("set_float_mode")
        try:
            set_mode(0)
            return function(*args, **kwargs)
        finally:
            set_mode(mode)

    return call


def each_in_default_mode(items: Generator[_T, None, _R]) -> Generator[_T, None, _R]:
    """Compute each item in the default mode, and yield it in the caller's."""
    advance = in_default_mode(items.__next__)
    while True:
        try:
            item = advance()
        except StopIteration as end:
            result: _R = end.value
            return result
        yield item
