"""A forward pass composed from the C model, in each arithmetic."""

import numpy as np

from gpt2asm._engine.packed import padded_head_size
from gpt2asm._engine.recipe import INT8, WIDE
from gpt2asm._prepare.pack import packed_tensors

from . import model


def _widened(x, width):
    return np.pad(x, [(0, 0), (0, width - x.shape[1])])


def _unpacked(tensors, name):
    """A layer of the layout f16 or int8x4, as the operands of `model.matmul`."""
    panels = tensors[f"{name}.panels"]
    operands = {"bias": tensors[f"{name}.bias"]}
    if panels.dtype == np.float16:
        return operands | {"weight": np.hstack(panels).astype(np.float32)}
    operands |= {part: tensors[f"{name}.{part}"] for part in ("centre", "smooth")}
    depth = len(operands["centre"])
    weight = panels[:, :depth].reshape(len(panels), -1, 16, 4).transpose(1, 3, 0, 2).reshape(depth, -1)
    return operands | {"weight": weight, "scales": panels[:, depth : depth + 4].ravel().view(np.float32)}


def forward(weights, tokens, arithmetic="f32", moments=None, attention=model.attention):
    """The logits after each token, and the same without a centred head's offset, as scoring sees them.

    fp32 uses the plain weights. The others take theirs from the recipes, and pad each head as the engine
    does, since that decides which channels share a rotation or a chain.
    """
    config, plain = weights.config, arithmetic == "f32"
    heads, size = config.n_head, config.head_size
    spread = size if plain else padded_head_size(config)
    tensors = (
        {}
        if plain
        else dict(packed_tensors(weights, *((INT8, "int8x4") if moments else (WIDE, "f16")), moments))
    )

    def norm(x, layer):
        return model.layernorm(x, layer.gain, layer.bias, config.layer_norm_epsilon)

    def linear(x, name, weight, bias):
        operands = {"weight": weight, "bias": bias} if plain else _unpacked(tensors, name)
        return model.matmul(_widened(x, len(operands["weight"])), arithmetic=arithmetic, **operands)

    def layer(x, index, name):
        source = getattr(weights.blocks[index], name)
        out = linear(x, f"{index}.{name}", source.weight, source.bias)
        return out if name == "qkv" else out[:, : len(source.bias)]

    x = model.embed(weights.wte, weights.wpe, tokens, range(len(tokens)))
    for index, block in enumerate(weights.blocks):
        qkv = layer(norm(x, block.ln1), index, "qkv").reshape(len(x), 3, -1)[..., : heads * spread]
        by_head = qkv.reshape(len(x), 3, heads, spread)[..., :size].transpose(2, 1, 0, 3)
        attended = np.hstack([_widened(attention(*head), spread) for head in by_head])
        x = model.residual(x, layer(attended, index, "attproj"))
        x = model.residual(x, layer(model.gelu(layer(norm(x, block.ln2), index, "fc")), index, "fcproj"))

    x, zeros = norm(x, weights.lnf), np.zeros(config.vocab_size, np.float32)
    centred = linear(x, "head", weights.head.T, zeros)[:, : config.vocab_size]
    if plain:
        return centred, centred
    return centred + model.matmul(x, tensors["offset.panels"][0, : config.n_embd, :1], zeros[:1]), centred
