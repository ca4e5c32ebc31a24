"""Readers and writers of checkpoints and token files."""

from .checkpoint import Checkpoint
from .conversion import convert
from .llmc import read_tokens
from .sources import open_checkpoint

__all__ = ["Checkpoint", "convert", "open_checkpoint", "read_tokens"]
