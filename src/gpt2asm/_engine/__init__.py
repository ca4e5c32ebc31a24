"""The engine: Python writes a plan for packed weights, and the assembly runs it."""

from gpt2asm._engine.backends import Backend, available_backends, choose_backend
from gpt2asm._engine.engine import Engine
from gpt2asm._engine.kv_cache import KVCache, slots_for
from gpt2asm._engine.packed import PackedModel
from gpt2asm._engine.rows import Piece

__all__ = [
    "Backend",
    "Engine",
    "KVCache",
    "PackedModel",
    "Piece",
    "available_backends",
    "choose_backend",
    "slots_for",
]
