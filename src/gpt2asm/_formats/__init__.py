"""Readers and writers of checkpoints and token files."""

from gpt2asm._formats.checkpoint import Checkpoint
from gpt2asm._formats.conversion import convert
from gpt2asm._formats.llmc import read_tokens
from gpt2asm._formats.sources import open_checkpoint

__all__ = ["Checkpoint", "convert", "open_checkpoint", "read_tokens"]
