"""The ways in which gpt2asm can run on this machine."""

from __future__ import annotations

import functools
import os
from typing import Any, NamedTuple
from unittest import mock

from gpt2asm._base.errors import UnsupportedError
from gpt2asm._dispatch import amx
from gpt2asm._host import cpu
from gpt2asm._load import load
from gpt2asm._model import Model


class Mode(NamedTuple):
    """A precision, and the variable that it turns on, if any."""

    precision: str
    variable: str | None = None

    @property
    def engine(self) -> str:
        return f"gpt2asm {self.variable}=25" if self.variable else "gpt2asm"

    def load(self, source: str, **settings: Any) -> Model:
        variables = {name: "25" if name == self.variable else "" for name in _AMX_VARIABLES}
        if self.precision != "int8":
            settings.pop("calibration", None)
        with mock.patch.dict(os.environ, variables):
            return load(source, precision=self.precision, **settings)


_AMX_VARIABLES = ("GPT2A_AMX_MIX", "GPT2A_AMX_E")


@functools.cache
def has_amx() -> bool:
    """Whether the unit passes its probe and its checks."""
    if "neon" not in cpu.features():
        return False
    try:
        return all(amx.choose(precision, amx.NAME) for precision in amx.PRECISIONS)
    except UnsupportedError:
        return False


def modes() -> list[Mode]:
    """fp32 first."""
    amx = [Mode("amx"), Mode("amx16"), *(Mode("amx16", name) for name in _AMX_VARIABLES)] if has_amx() else []
    return [Mode("fp32"), Mode("fp16"), Mode("int8"), *amx]
