"""GPT-2 and its sampler in float64, slow and obvious.

Products go through einsum, because NumPy's BLAS gives NaN on some emulated CPUs.
"""

import math

import numpy as np


def layernorm(x, norm, epsilon):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + epsilon) * norm.gain + norm.bias


def linear(x, layer):
    return np.einsum("ti,io->to", x, layer.weight.astype(np.float64)) + layer.bias


def gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x * x * x)))


def gelu_erf(x):
    return 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def attention(qkv, config, layer):
    length = len(qkv)
    q, k, v = qkv.reshape(length, 3, config.n_head, -1).transpose(1, 2, 0, 3)
    scores = np.einsum("htd,hsd->hts", q, k)
    if config.scale_attn_weights:
        scores /= np.sqrt(q.shape[-1])
    if config.scale_attn_by_inverse_layer_idx:
        scores /= layer + 1
    shares = np.exp(log_softmax(np.where(np.tri(length, dtype=bool), scores, -np.inf)))
    return np.einsum("hts,hsd->thd", shares, v).reshape(length, -1)


def hidden_states(weights, ids):
    """(layers + 1, tokens, width). The last has been through the final norm."""
    epsilon = weights.config.layer_norm_epsilon
    activation = {"gelu_new": gelu, "gelu": gelu_erf}[weights.config.activation_function]
    x = weights.wte[ids].astype(np.float64) + weights.wpe[: len(ids)]
    states = []
    for layer, block in enumerate(weights.blocks):
        states.append(x)
        qkv = linear(layernorm(x, block.ln1, epsilon), block.qkv)
        x = x + linear(attention(qkv, weights.config, layer), block.attproj)
        x = x + linear(activation(linear(layernorm(x, block.ln2, epsilon), block.fc)), block.fcproj)
    return np.array([*states, layernorm(x, weights.lnf, epsilon)])


def logits(weights, ids):
    """(tokens, vocabulary)."""
    return np.einsum("tc,vc->tv", hidden_states(weights, ids)[-1], weights.head.astype(np.float64))


def logprobs(weights, ids):
    """The log-probability of each token but the first."""
    return log_softmax(logits(weights, ids[:-1]))[np.arange(len(ids) - 1), ids[1:]]


def draw(row, coin, temperature=1.0, top_k=None, top_p=None):
    """The id that a coin picks from one row of logits."""
    shares = np.exp(log_softmax(row.astype(np.float64) / temperature))
    kept = np.argsort(-shares, kind="stable")[:top_k]
    if top_p is not None:
        before = np.cumsum(shares[kept]) - shares[kept]
        kept = kept[before < top_p * shares[kept].sum()]
    kept = np.sort(kept)
    return int(kept[np.argmax(np.cumsum(shares[kept]) > coin * shares[kept].sum())])
