"""A checkpoint as every reader hands it on: its shape, and its tensors as NumPy arrays."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from gpt2asm._base.public import public

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]
TokenIds = NDArray[np.int32]


@public
@dataclass(frozen=True)
class Config:
    """The shape of a model, and the settings that change its mathematics."""

    vocab_size: int  # V, without padding ids
    context_length: int  # the number of positions
    n_layer: int
    n_head: int
    n_embd: int  # C
    n_inner: int  # the width of the MLP, 4C in GPT-2
    eot_token: int | None  # the id that ends a text, if the model has one
    layer_norm_epsilon: float = 1e-5
    activation_function: str = "gelu_new"  # GELU's tanh form, or "gelu" for its erf form
    scale_attn_weights: bool = True  # divide attention's scores by the root of the head size
    scale_attn_by_inverse_layer_idx: bool = False  # and by the layer's number, counted from 1
    # The id that starts a text, which is `eot_token` unless another is given.
    bos_token: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.bos_token is None:
            vars(self)["bos_token"] = self.eot_token

    def __setstate__(self, state: dict[str, object]) -> None:
        """Older pickles have no `bos_token`."""
        vars(self).update(state)
        self.__post_init__()

    @property
    def head_size(self) -> int:
        """The channels of one attention head."""
        return self.n_embd // self.n_head


@dataclass(frozen=True)
class Norm:
    """A layernorm's parameters, each (C,)."""

    gain: Floats
    bias: Floats


@dataclass(frozen=True)
class Linear:
    """y = x @ weight + bias. The weight is (in, out), and may be a transposed view."""

    weight: Floats
    bias: Floats


@dataclass(frozen=True)
class Block:
    """One transformer block, in llm.c's names."""

    ln1: Norm
    qkv: Linear  # (C, 3C): every head's queries, then the keys, then the values
    attproj: Linear  # (C, C)
    ln2: Norm
    fc: Linear  # (C, n_inner)
    fcproj: Linear  # (n_inner, C)


@dataclass(frozen=True)
class Weights:
    """Every tensor of a model, in float32. They may be read-only views of a mapped file."""

    config: Config
    wte: Floats  # (V, C)
    wpe: Floats  # (context_length, C)
    blocks: tuple[Block, ...]
    lnf: Norm
    head: Floats  # (V, C); `wte` itself where the two are tied
