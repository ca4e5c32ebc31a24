"""Runs under qemu: a twelfth of GPT-2's 64-token pass in each mode, a step at a time, and some draws.

Between steps it calls getppid, which makes the plug-in write its counts. It prints what each stretch was.
"""

import json
import os
import sys
from collections.abc import Iterator

import numpy as np

from gpt2asm._base.weights import Block, Config, Floats, Linear, Norm, Weights
from gpt2asm._engine import Draws, Engine, Piece, Runtime, choose_backend
from gpt2asm._host import library
from gpt2asm._prepare.pack import pack
from gpt2asm._prepare.recipes import Moments

TOKENS, C = 64, 768
IDS = 4192  # a twelfth of the vocabulary, as it is padded
DRAWS = {"greedy": Draws(0), "no cut": Draws(), "top-k 50": Draws(top_k=50), "top-p 0.9": Draws(top_p=0.9)}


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


def passes(mode: str) -> Iterator[str]:
    """Yield the stage of each step, just before it runs."""
    precision, name, attention = mode.split(":")
    widths = {"0.qkv": C, "0.attproj": C, "0.fc": C, "0.fcproj": 4 * C, "head": C}
    moments = {name: Moments(np.zeros(n, np.float32), np.ones(n, np.float32)) for name, n in widths.items()}
    backend = choose_backend(name)
    packed = pack(twelfth(), backend, precision, moments if precision == "int8" else None)
    for step in Engine(packed, Runtime(backend, 1), attention).walk([Piece(list(range(TOKENS)))]):
        yield step.stage


def draws() -> Iterator[str]:
    """Yield the name of each kind of draw, just before it is made from logits that follow Zipf's law."""
    engine = Engine(pack(twelfth()), Runtime(choose_backend("neon"), 1))
    engine.prepare([Piece([0])], [0], None)
    logits = -1.3 * np.log(np.random.default_rng(0).permutation(IDS) + 1)
    for name, settings in DRAWS.items():
        engine.work.aim_sampler(1, settings)
        engine.work.sampled_rows[0, :IDS], engine.work.coins[0] = logits, 0.5
        yield name
        engine.runtime.run(engine.plan("sample alone" if settings.temperature else "weigh alone"))


def main(modes: list[str]) -> None:
    stretches: list[tuple[str, str]] = []
    for mode in modes:
        for stage in draws() if mode == "draws" else passes(mode):
            os.getppid()
            stretches.append((mode, stage))
    os.getppid()
    json.dump(
        {"anchor": library.address("pool_run"), "library": str(library.PATH), "stretches": stretches},
        sys.stdout,
    )


if __name__ == "__main__":
    main(sys.argv[1:])
