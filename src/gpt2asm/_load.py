"""From a checkpoint's name to a running model."""

from __future__ import annotations

from pathlib import Path

from gpt2asm import _hub, _settings
from gpt2asm._engine import Backend, Engine, pack
from gpt2asm._errors import InputError
from gpt2asm._formats import Checkpoint, open_checkpoint
from gpt2asm._model import Model
from gpt2asm._tokenizer import Tokenizer, open_tokenizer


def load(
    source: _hub.Source = "gpt2",
    *,
    tokenizer: _hub.Source | None = None,
    precision: str | None = None,
    threads: int | None = None,
    backend: str | None = None,
    calibration: _hub.Source | None = None,
) -> Model:
    """Load an llm.c `.bin`, a Hugging Face folder or weights file, or a hub name.

    `tokenizer` is a path or a hub name; the default is the one beside the weights. `precision`, `threads` and
    `backend` default to GPT2A_PRECISION, GPT2A_THREADS and GPT2A_BACKEND, and then to fp32, a thread for each
    core, and the fastest kernels that this CPU has.
    """
    precision = _settings.precision(precision)
    threads = _settings.threads(threads)
    kernels = _settings.backend(backend)
    if calibration is not None:
        raise InputError(f"calibration is only for int8, but the precision is {precision}")
    chosen = None if tokenizer is None else _anchor(tokenizer)
    checkpoint = open_checkpoint(_anchor(source))

    def find_tokenizer() -> Tokenizer | None:
        place = chosen or checkpoint.tokenizer_source
        return open_tokenizer(place) if place else None

    return Model(checkpoint.name, _start_engine(checkpoint, kernels, threads), precision, find_tokenizer)


def _start_engine(checkpoint: Checkpoint, backend: Backend, threads: int) -> Engine:
    return Engine(pack(checkpoint.read()), backend, threads)


def _anchor(source: _hub.Source) -> Path | str:
    """A hub name or an absolute path, since the working folder may change before the tokenizer is opened."""
    place = _hub.locate(source)
    return place.absolute() if isinstance(place, Path) else place
