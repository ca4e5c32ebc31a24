"""Whole passes give the bits of the C model."""

import numpy as np
import pytest
from tiny import random_weights

from gpt2asm._engine import Engine, Piece, pack

from . import model
from .compare import same_bits


@pytest.mark.parametrize(
    ("length", "shape"),
    [
        (1, {"n_embd": 64, "n_head": 1, "n_layer": 1}),
        (37, {"n_embd": 32, "n_head": 2}),
        (13, {"n_embd": 21, "n_head": 3, "vocab_size": 777}),
        (7, {"n_embd": 72, "n_head": 3, "n_layer": 1, "vocab_size": 385}),
    ],
)
def test_logits_and_scores(backend, length, shape):
    weights = random_weights(**shape)
    *tokens, last = [(97 * i + 5) % weights.config.vocab_size for i in range(length + 1)]
    targets = [*tokens[1:], last]
    logits = model.forward(weights, tokens)
    wanted = model.head(logits, targets)
    assert np.isfinite(logits).all()

    engine = Engine(pack(weights), backend, threads=2)
    same_bits(engine.logits([Piece(tokens)], range(length)), logits, "logits")
    logprobs, top = engine.score([Piece(tokens)], range(length), targets)
    engine.close()
    same_bits(logprobs, wanted["logprobs"], "logprobs")
    same_bits(top, wanted["top"], "top")
