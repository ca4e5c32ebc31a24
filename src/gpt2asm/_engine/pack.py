"""Rearranges a model's weights into the order in which the kernels read them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpt2asm._engine.memory import GROUP, LANES, allocate, round_up
from gpt2asm._weights import Config, Floats, Linear, Norm, Weights

Tensors = Iterator[tuple[str, NDArray[Any]]]


@dataclass(frozen=True)
class PackedModel:
    """Named tensors, padded with zeros so that no kernel has a ragged edge.

    wte, wpe          (ids or positions, channels)
    <norm>.gain/bias  (channels,), for <layer>.ln1, <layer>.ln2 and lnf
    <linear>.panels   (out / 16, in, 16), for <layer>.qkv, .attproj, .fc, .fcproj, and head
    <linear>.bias     (out,)
    """

    config: Config
    tensors: Mapping[str, NDArray[Any]]


def padded_head_size(config: Config) -> int:
    """Each head fills whole panels."""
    return round_up(config.head_size, LANES)


def attention_width(config: Config) -> int:
    """The padded channels of the queries, of the keys, and of the values."""
    return round_up(config.n_head * padded_head_size(config), GROUP)


def _pad(array: Floats, *shape: int) -> Floats:
    if array.shape == shape:
        return array
    return np.pad(array, [(0, wanted - had) for wanted, had in zip(shape, array.shape, strict=True)])


def _pad_channels(array: Floats) -> Floats:
    return _pad(array, *array.shape[:-1], round_up(array.shape[-1], GROUP))


def _spread_heads(array: Floats, config: Config) -> Floats:
    """Pad each head of the last axis, which holds one or three sets of heads."""
    outer, sets = array.shape[:-1], array.shape[-1] // config.n_embd
    heads = array.reshape(*outer, sets, config.n_head, config.head_size)
    heads = _pad(heads, *outer, sets, config.n_head, padded_head_size(config))
    return _pad_channels(heads.reshape(*outer, sets, -1)).reshape(*outer, -1)


def panels(weight: Floats) -> Floats:
    """(in, out) as (out / 16, in, 16), with both dimensions padded."""
    depth, width = (round_up(size, GROUP) for size in weight.shape)
    return _pad(weight, depth, width).reshape(depth, -1, LANES).transpose(1, 0, 2)


def _norm(name: str, norm: Norm) -> Tensors:
    yield f"{name}.gain", _pad_channels(norm.gain)
    yield f"{name}.bias", _pad_channels(norm.bias)


def _linear(name: str, linear: Linear) -> Tensors:
    yield f"{name}.bias", _pad_channels(linear.bias)
    yield f"{name}.panels", panels(linear.weight)


def packed_tensors(weights: Weights) -> Tensors:
    """Each tensor of a PackedModel in turn, in the order of use. They are not yet contiguous."""
    config = weights.config
    yield "wte", _pad_channels(weights.wte)
    yield "wpe", _pad_channels(weights.wpe)
    for layer, block in enumerate(weights.blocks):
        qkv = Linear(_spread_heads(block.qkv.weight, config), _spread_heads(block.qkv.bias, config))
        attproj = Linear(_spread_heads(block.attproj.weight.T, config).T, block.attproj.bias)
        yield from _norm(f"{layer}.ln1", block.ln1)
        yield from _linear(f"{layer}.qkv", qkv)
        yield from _linear(f"{layer}.attproj", attproj)
        yield from _norm(f"{layer}.ln2", block.ln2)
        yield from _linear(f"{layer}.fc", block.fc)
        yield from _linear(f"{layer}.fcproj", block.fcproj)
    yield from _norm("lnf", weights.lnf)
    yield from _linear("head", Linear(weights.head.T, np.zeros(config.vocab_size, np.float32)))


def pack(weights: Weights) -> PackedModel:
    """Pack the weights into memory."""
    tensors = {}
    for name, tensor in packed_tensors(weights):
        tensors[name] = allocate(tensor.shape, tensor.dtype)
        tensors[name][...] = tensor
    return PackedModel(weights.config, tensors)
