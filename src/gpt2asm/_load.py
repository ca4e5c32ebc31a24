"""From a checkpoint's name to a running model."""

from __future__ import annotations

from pathlib import Path

from gpt2asm import _cache, _hub, _settings
from gpt2asm._engine import Engine, PackedModel
from gpt2asm._engine.pack import packed_tensors
from gpt2asm._errors import FormatError, InputError
from gpt2asm._formats import Checkpoint, open_checkpoint
from gpt2asm._model import Model
from gpt2asm._tokenizer import Tokenizer, open_tokenizer

_LAYOUT = 1  # raise it whenever `packed_tensors` would yield something else for the same weights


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
    chosen = None if tokenizer is None else open_tokenizer(tokenizer)
    checkpoint = open_checkpoint(_anchor(source))
    if chosen:
        _check_fit(chosen, checkpoint)

    def find_tokenizer() -> Tokenizer | None:
        if chosen or not (place := checkpoint.tokenizer_source):
            return chosen
        _check_fit(beside := open_tokenizer(place), checkpoint)
        return beside

    engine = Engine(_packed(checkpoint, precision), kernels, threads)
    return Model(checkpoint.name, engine, precision, find_tokenizer)


def _packed(checkpoint: Checkpoint, precision: str) -> PackedModel:
    name = checkpoint.name  # an absolute path or a hub name
    source = str(Path(name).resolve()) if Path(name).is_absolute() else name
    key = _cache.Key(source, precision, f"{checkpoint.identity} {checkpoint.config} layout {_LAYOUT}")
    return PackedModel(checkpoint.config, _cache.arrays(key, lambda: packed_tensors(checkpoint.read())))


def _check_fit(tokenizer: Tokenizer, checkpoint: Checkpoint) -> None:
    """A smaller tokenizer is allowed, since a model's vocabulary may be padded."""
    if tokenizer.size > checkpoint.config.vocab_size:
        raise FormatError(
            f"{tokenizer.path} has {tokenizer.size:,} tokens, but the vocabulary of {checkpoint.name} has "
            f"only {checkpoint.config.vocab_size:,}: pass tokenizer= (--tokenizer) the model's own"
        )


def _anchor(source: _hub.Source) -> Path | str:
    """A hub name or an absolute path, since the working folder may change before the tokenizer is found."""
    place = _hub.locate(source)
    return place.absolute() if isinstance(place, Path) else place
