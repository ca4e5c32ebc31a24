"""A case for the pool, the executor and the plan together."""

from __future__ import annotations

from dataclasses import dataclass

from gpt2asm._base.weights import Block, Config, Linear, Norm, Weights
from gpt2asm._check.case import Arrays, SchemeCase
from gpt2asm._check.rig import Rig
from gpt2asm._engine import Engine, Piece, Runtime
from gpt2asm._host.memory import GROUP, round_up
from gpt2asm._prepare.pack import pack
from gpt2asm._prepare.recipes import Moments

_CONFIG = Config(vocab_size=400, context_length=64, n_layer=1, n_head=2, n_embd=32, n_inner=128, eot_token=0)


@dataclass(frozen=True)
class WholePass(SchemeCase):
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

    def moments(self) -> dict[str, Moments] | None:
        """What int8 needs in place of a calibration."""
        if not self.scheme.recipe.quantised:
            return None
        depths = dict.fromkeys(("0.qkv", "0.attproj", "0.fc", "head"), round_up(_CONFIG.n_embd, GROUP))
        return {
            name: Moments(self.floats(f"{name} mean", depth), abs(self.floats(f"{name} deviation", depth)))
            for name, depth in (depths | {"0.fcproj": _CONFIG.n_inner}).items()
        }

    def run(self, rig: Rig) -> Arrays:
        pieces, picks = [Piece(self.inputs["tokens"])], range(self.rows)
        backend = rig.backend
        precision = next(name for name, scheme in backend.schemes.items() if scheme == self.scheme)
        engine = Engine(
            pack(self.weights(), backend, precision, self.moments()), Runtime(backend, self.threads)
        )
        try:
            logprobs, top = engine.score(pieces, picks, self.inputs["targets"])
            return {"logits": engine.logits(pieces, picks), "logprobs": logprobs, "top": top}
        finally:
            engine.runtime.close()
