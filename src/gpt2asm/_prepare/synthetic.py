"""A model with GPT-2 124M's widths and made-up weights, for timing and counting without a download."""

from __future__ import annotations

import math

import numpy as np

from gpt2asm._base.weights import Block, Config, Floats, Linear, Norm, Weights
from gpt2asm._engine import Backend, PackedModel
from gpt2asm._prepare.pack import pack
from gpt2asm._prepare.recipes import Moments

WIDTH = 768


def one_layer(backend: Backend, precision: str, *, ids: int, tokens: int) -> PackedModel:
    """One block, and a head of so many ids. No kernel's path depends much on the values."""
    inner = 4 * WIDTH
    random = np.random.default_rng(0).uniform(-0.03, 0.03, max(ids, tokens, inner) * WIDTH).astype(np.float32)

    def values(*shape: int) -> Floats:
        return random[: math.prod(shape)].reshape(shape)

    def linear(inputs: int, outputs: int) -> Linear:
        return Linear(values(inputs, outputs), values(outputs))

    norm = Norm(values(WIDTH) + 1, values(WIDTH))
    block = Block(
        norm, linear(WIDTH, 3 * WIDTH), linear(WIDTH, WIDTH), norm, linear(WIDTH, inner), linear(inner, WIDTH)
    )
    config = Config(ids, tokens, 1, WIDTH // 64, WIDTH, inner, 0)
    weights = Weights(config, values(ids, WIDTH), values(tokens, WIDTH), (block,), norm, values(ids, WIDTH))
    depths = dict.fromkeys(("0.qkv", "0.attproj", "0.fc", "head"), WIDTH) | {"0.fcproj": inner}
    moments = {name: Moments(np.zeros(n, np.float32), np.ones(n, np.float32)) for name, n in depths.items()}
    return pack(weights, backend, precision, moments if backend.schemes[precision].recipe.quantised else None)
