"""Runs under qemu: a twelfth of GPT-2's 64-token pass in each mode, a step at a time.

Between steps it calls getppid, which makes the plug-in write its counts. It prints what each stretch was.
"""

import json
import os
import sys

import numpy as np

from gpt2asm._base.weights import Block, Config, Floats, Linear, Norm, Weights
from gpt2asm._engine import Engine, Piece, Runtime, choose_backend
from gpt2asm._engine.plan import Step
from gpt2asm._host import library
from gpt2asm._prepare.pack import pack
from gpt2asm._prepare.recipes import Moments

TOKENS, C = 64, 768
IDS = 4192  # a twelfth of the vocabulary, as it is padded


def twelfth() -> Weights:
    """One layer, and a twelfth of the head. No kernel's path depends much on the values."""
    random = np.random.default_rng(0).uniform(-0.03, 0.03, IDS * C).astype(np.float32)

    def values(*shape: int) -> Floats:
        return random[: np.prod(shape)].reshape(shape)

    def linear(inputs: int, outputs: int) -> Linear:
        return Linear(values(inputs, outputs), values(outputs))

    norm = Norm(values(C) + 1, values(C))
    block = Block(norm, linear(C, 3 * C), linear(C, C), norm, linear(C, 4 * C), linear(4 * C, C))
    config = Config(IDS, TOKENS, 1, 12, C, 4 * C, 0)
    return Weights(config, values(IDS, C), values(TOKENS, C), (block,), norm, values(IDS, C))


def main(modes: list[str]) -> None:
    weights, ids = twelfth(), list(range(TOKENS))
    widths = {"0.qkv": C, "0.attproj": C, "0.fc": C, "0.fcproj": 4 * C, "head": C}
    moments = {name: Moments(np.zeros(n, np.float32), np.ones(n, np.float32)) for name, n in widths.items()}
    stretches: list[tuple[str, str]] = []
    for mode in modes:
        precision, name = mode.split(":")
        backend = choose_backend(name)
        engine = Engine(
            pack(weights, backend, precision, moments if precision == "int8" else None), Runtime(backend, 1)
        )
        step: Step
        for step in engine.walk([Piece(ids)]):
            os.getppid()
            stretches.append((mode, step.stage))
    os.getppid()
    json.dump(
        {"anchor": library.address("pool_run"), "library": str(library.PATH), "stretches": stretches},
        sys.stdout,
    )


if __name__ == "__main__":
    main(sys.argv[1:])
