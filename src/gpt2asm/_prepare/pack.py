"""Rearranges a model's weights into the order in which the kernels read them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from gpt2asm._base.weights import Config, Floats, Linear, Norm, Weights
from gpt2asm._engine.backends import Backend, choose_backend
from gpt2asm._engine.packed import PackedModel, padded_head_size
from gpt2asm._engine.recipe import FP32, Recipe
from gpt2asm._host.memory import GROUP, LANES, allocate, round_up
from gpt2asm._prepare import recipes
from gpt2asm._prepare.layouts import LAYOUTS
from gpt2asm._prepare.recipes import Moments, Tensors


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


def _pad_matrix(weight: Floats) -> Floats:
    return _pad(weight, *(round_up(size, GROUP) for size in weight.shape))


def panels(weight: Floats) -> Floats:
    """(in, out) as fp32 panels, with both dimensions padded."""
    return LAYOUTS["f32"](_pad_matrix(weight))


def _norm(name: str, norm: Norm) -> Tensors:
    yield f"{name}.gain", _pad_channels(norm.gain)
    yield f"{name}.bias", _pad_channels(norm.bias)


def packed_tensors(
    weights: Weights, recipe: Recipe = FP32, layout: str = "f32", moments: Mapping[str, Moments] | None = None
) -> Tensors:
    """Each tensor of a PackedModel in turn, in the order of use. A quantised recipe needs the moments."""

    def linear(name: str, weight: Floats, bias: Floats) -> Tensors:
        padded = Linear(_pad_matrix(weight), _pad_channels(bias))
        if recipe.quantised:
            assert moments
            return recipes.int8(name, padded, layout, moments[name])
        return recipes.floats(name, padded, recipe, layout)

    config = weights.config
    yield "wte", _pad_channels(weights.wte)
    yield "wpe", _pad_channels(weights.wpe)
    for layer, block in enumerate(weights.blocks):
        qkv, attproj = block.qkv, block.attproj
        yield from _norm(f"{layer}.ln1", block.ln1)
        yield from linear(f"{layer}.qkv", _spread_heads(qkv.weight, config), _spread_heads(qkv.bias, config))
        yield from linear(f"{layer}.attproj", _spread_heads(attproj.weight.T, config).T, attproj.bias)
        yield from _norm(f"{layer}.ln2", block.ln2)
        yield from linear(f"{layer}.fc", block.fc.weight, block.fc.bias)
        yield from linear(f"{layer}.fcproj", block.fcproj.weight, block.fcproj.bias)
    yield from _norm("lnf", weights.lnf)

    head = weights.head.T
    if recipe.centred_head:
        centre = recipes.head_centre(head)[:, None]
        head = head - centre
        yield "offset.bias", np.zeros(LANES, np.float32)
        yield "offset.panels", panels(centre)[:1]
    yield from linear("head", head, np.zeros(config.vocab_size, np.float32))


def pack(
    weights: Weights,
    backend: Backend | None = None,
    precision: str = "fp32",
    moments: Mapping[str, Moments] | None = None,
) -> PackedModel:
    """Pack the weights into memory. Every backend reads the same fp32 layout."""
    scheme, tensors = (backend or choose_backend()).schemes[precision], {}
    for name, tensor in packed_tensors(weights, scheme.recipe, scheme.layout, moments):
        tensors[name] = allocate(tensor.shape, tensor.dtype)
        tensors[name][...] = tensor
    return PackedModel(weights.config, tensors, precision)
