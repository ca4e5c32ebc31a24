"""Checks of what callers pass. Each returns a plain value, or raises an error that names the argument."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Iterable, Mapping, Set
from numbers import Integral, Real

import numpy as np

from gpt2asm._engine.rows import check_range
from gpt2asm._errors import InputError


def unexpected(name: str, expected: str, value: object) -> InputError:
    """The error for an argument that is not what it should be."""
    return InputError(f"{name}: expected {expected}, got {' '.join(reprlib.repr(value).splitlines())}")


def integer(name: str, value: object, least: int | None = None, most: int | None = None) -> int:
    """An integer of any type but bool, within whichever bounds are given."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise unexpected(name, "an integer", value)
    number = int(value)
    if (least is not None and number < least) or (most is not None and number > most):
        raise unexpected(name, f"{least} or more" if most is None else f"{least} to {most}", number)
    return number


def real(name: str, value: object) -> float:
    """A finite number that is not negative."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real) or value < 0 or not value <= sys.float_info.max:
        raise unexpected(name, "a finite number, 0 or more", value)
    return float(value)


def flag(name: str, value: object) -> bool:
    """True or False."""
    if not isinstance(value, bool | np.bool_):
        raise unexpected(name, "True or False", value)
    return bool(value)


def token_ids(name: str, value: object, vocab_size: int) -> list[int]:
    """A flat sequence of ids, each within the vocabulary."""
    values = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | bytearray | Set | Mapping):
        raise unexpected(name, "a sequence of token ids", value)
    ids = [token if type(token) is int else integer(f"a token id in {name}", token) for token in values]
    check_range("token id", ids, vocab_size)
    return ids
