"""Chooses the reader for whatever the user named."""

from __future__ import annotations

from .. import _hub
from .._files import wrong_kind
from .._llmc_header import kind_of
from .._tokenizer import Tokenizer
from . import nanogpt
from .checkpoint import Checkpoint
from .huggingface import INDEX_SUFFIX, is_safetensors, open_huggingface
from .llmc import open_llmc
from .pytorch import is_pytorch, read_pytorch


def open_checkpoint(source: _hub.Source, tokenizer: Tokenizer | None = None) -> Checkpoint:
    """Open a checkpoint's file or folder, or a hub name. Reads only headers.

    `tokenizer` takes the place of the one beside the weights, in settling what the checkpoint leaves open.
    """
    place = _hub.locate(source)
    if isinstance(place, str):
        return open_huggingface(place, None, tokenizer)
    if place.is_dir():
        if _hub.find(place, "config.json") or not _hub.find(place, nanogpt.FILENAME):
            return open_huggingface(place, None, tokenizer)
        place /= nanogpt.FILENAME
    if kind_of(place):
        return open_llmc(place, tokenizer)
    if is_pytorch(place):
        if nanogpt.is_nanogpt(saved := read_pytorch(place)):
            return nanogpt.open_nanogpt(saved, tokenizer)
    elif not is_safetensors(place) and not place.name.endswith(INDEX_SUFFIX):
        raise wrong_kind(place, "an llm.c checkpoint, a safetensors file or a file from torch.save")
    return open_huggingface(place.parent, place, tokenizer)
