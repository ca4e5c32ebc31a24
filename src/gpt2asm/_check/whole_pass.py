"""A case for the pool, the executor and the plan together."""

from __future__ import annotations

from dataclasses import dataclass

from gpt2asm._check.bench import Bench
from gpt2asm._check.case import Arrays, Case
from gpt2asm._engine import Engine, Piece, pack
from gpt2asm._weights import Block, Config, Linear, Norm, Weights

_CONFIG = Config(vocab_size=400, context_length=64, n_layer=1, n_head=2, n_embd=32, n_inner=128, eot_token=0)


@dataclass(frozen=True)
class WholePass(Case):
    """The logits and scores of a tiny model."""

    rows: int
    threads: int

    def generate(self) -> Arrays:
        ids = self.integers("ids", _CONFIG.vocab_size, self.rows + 1)
        return {"tokens": ids[:-1], "targets": ids[1:]}

    def weights(self) -> Weights:
        """The model."""
        width, inner = _CONFIG.n_embd, _CONFIG.n_inner

        def norm(name: str) -> Norm:
            return Norm(*self.floats(name, 2, width))

        def linear(name: str, inputs: int, outputs: int) -> Linear:
            values = self.floats(name, inputs + 1, outputs, reach=0.5)
            return Linear(values[:-1], values[-1])

        block = Block(
            norm("ln1"),
            linear("qkv", width, 3 * width),
            linear("attproj", width, width),
            norm("ln2"),
            linear("fc", width, inner),
            linear("fcproj", inner, width),
        )
        wte = self.floats("wte", _CONFIG.vocab_size, width)
        wpe = self.floats("wpe", _CONFIG.context_length, width)
        return Weights(_CONFIG, wte, wpe, (block,), norm("lnf"), wte)

    def run(self, bench: Bench) -> Arrays:
        pieces, picks = [Piece(self.inputs["tokens"])], range(self.rows)
        engine = Engine(pack(self.weights()), bench.backend, self.threads)
        try:
            logprobs, top = engine.score(pieces, picks, self.inputs["targets"])
            return {"logits": engine.logits(pieces, picks), "logprobs": logprobs, "top": top}
        finally:
            engine.close()
