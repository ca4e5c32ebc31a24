"""Chooses the reader for whatever the user named."""

from __future__ import annotations

from .. import _hub
from .._files import wrong_kind
from .._llmc_header import kind_of
from .checkpoint import Checkpoint
from .huggingface import is_safetensors, open_huggingface
from .llmc import open_llmc


def open_checkpoint(source: _hub.Source) -> Checkpoint:
    """Open an llm.c checkpoint, a Hugging Face folder or weights file, or a hub name. Reads only headers."""
    place = _hub.locate(source)
    if isinstance(place, str) or place.is_dir():
        return open_huggingface(place)
    if is_safetensors(place):
        return open_huggingface(place.parent, place)
    if kind_of(place) is None:
        raise wrong_kind(place, "an llm.c checkpoint or a safetensors file")
    return open_llmc(place)
