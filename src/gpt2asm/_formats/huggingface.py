"""Hugging Face's checkpoints: a config.json and a safetensors file, in a folder or on the hub."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from .. import _hub
from .._errors import FileError, FormatError
from .._files import file_errors, read_json, read_start, wrong_kind
from .._tokenizer import find_tokenizer, open_tokenizer
from .._weights import Config
from .checkpoint import DTYPES, Checkpoint, Tensor, check_shape, default_eot, tensor_shapes

# Settings that change the mathematics, each with the values that mean GPT-2's own.
_REQUIRED: dict[str, tuple[object, ...]] = {
    "model_type": ("gpt2",),
    "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_accurate"),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
    "add_cross_attention": (False,),
    "pruned_heads": ({}, None),
    "quantization_config": (None,),
    "auto_map": ({}, None),  # the model's own code
}
_MASK_BUFFER = re.compile(r"h\.\d+\.attn\.(masked_)?bias")


def open_huggingface(place: Path | str, weights: Path | None = None) -> Checkpoint:
    """Open the model in a folder or on the hub, or a weights file with the config.json in `place`."""
    config_path = _hub.find(place, "config.json")
    if config_path is None:
        raise FileError(f"{place} has no config.json")
    settings = read_json(config_path)
    config = _parse_config(config_path, settings, place)  # first, so that a refusal costs no download
    name = str(weights or place)
    weights = weights or _hub.find(place, "model.safetensors", beside=config_path)
    if weights is None:
        raise FileError(f"{place} has no model.safetensors")
    files = (config_path, weights)
    identity = "+".join(_hub.identity(place, path) for path in files)
    tied = bool(settings.get("tie_word_embeddings", True))
    tensors = _select(weights, _read_safetensors(weights), config, tied)
    return Checkpoint(name, config, identity, files, tensors, lambda: find_tokenizer(place), tied)


def is_safetensors(path: Path) -> bool:
    """Whether a file starts as a safetensors file does: a length, and then JSON."""
    return read_start(path, 9)[0][7:] == b"\0{"


def _parse_config(path: Path, settings: dict[str, Any], place: Path | str) -> Config:
    for name, allowed in _REQUIRED.items():
        if settings.get(name, allowed[0]) not in allowed:
            found, expected = json.dumps(settings[name]), json.dumps(allowed[0])
            raise FormatError(f"{path}: {name} is {found}, but only {expected} is supported")

    def integer(*names: str, default: int) -> int:
        """The first of these settings that is given. The defaults are transformers' own."""
        for name in names:
            value = settings.get(name)
            if type(value) is int:
                return value
            if value is not None:
                raise FormatError(f"{path}: expected a whole number for {name}, found {json.dumps(value)}")
        return default

    epsilon = settings.get("layer_norm_epsilon", 1e-5)
    if type(epsilon) not in (int, float) or not 0 < epsilon <= 1:
        raise FormatError(f"{path}: expected a layer_norm_epsilon in (0, 1], found {json.dumps(epsilon)}")
    vocab_size = integer("vocab_size", default=50257)
    width = integer("hidden_size", "n_embd", default=768)
    config = Config(
        vocab_size=vocab_size,
        context_length=integer("max_position_embeddings", "n_positions", default=1024),
        n_layer=integer("num_hidden_layers", "n_layer", default=12),
        n_head=integer("num_attention_heads", "n_head", default=12),
        n_embd=width,
        n_inner=integer("n_inner", default=4 * width),
        eot_token=_eot_token(settings.get("eos_token_id"), vocab_size, place),
        layer_norm_epsilon=float(epsilon),
    )
    check_shape(path, config)
    return config


def _eot_token(setting: object, vocab_size: int, place: Path | str) -> int:
    """A model with its own small vocabulary often keeps GPT-2's id in its config, so ask its tokenizer."""
    token = setting[0] if isinstance(setting, list) and setting else setting
    if type(token) is int and 0 <= token < vocab_size:
        return token
    if (path := find_tokenizer(place)) and (eot_token := open_tokenizer(path).eot_token) < vocab_size:
        return eot_token
    return default_eot(vocab_size)


def _read_safetensors(path: Path) -> dict[str, Tensor]:
    """The library checks the file. It can neither map tensors for NumPy nor read bf16, so take offsets."""
    if not is_safetensors(path):
        raise wrong_kind(path, "a safetensors file")
    try:
        with file_errors(path), safe_open(path, "numpy"), path.open("rb") as file:
            entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
    except SafetensorError as error:
        raise FormatError(f"{path}: truncated or damaged: {error}") from error
    entries.pop("__metadata__", None)
    return {
        name.removeprefix("transformer."): Tensor(
            path, start + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"])
        )
        for name, entry in entries.items()
    }


def _select(path: Path, stored: dict[str, Tensor], config: Config, tied: bool) -> dict[str, Tensor]:
    """Return the tensors that the config calls for, after checking their shapes and types."""
    if tied and "wte.weight" not in stored and "lm_head.weight" in stored:
        stored["wte.weight"] = stored.pop("lm_head.weight")  # a saver may keep either of two tied names

    def take(name: str, shape: tuple[int, ...]) -> Tensor:
        tensor = stored.pop(name, None)
        if tensor is None:
            raise FormatError(f"{path}: the tensor {name} is missing")
        if tensor.shape != shape:
            raise FormatError(f"{path}: {name} has the shape {tensor.shape}, but config.json implies {shape}")
        if tensor.dtype not in DTYPES:
            raise FormatError(f"{path}: {name} has the type {tensor.dtype}, not one of {', '.join(DTYPES)}")
        return tensor

    tensors = {name: take(name, shape) for name, shape in tensor_shapes(config)}
    if not tied or "lm_head.weight" in stored:
        tensors["lm_head.weight"] = take("lm_head.weight", (config.vocab_size, config.n_embd))
    for name in stored:  # heads for other tasks play no part in the logits
        if name.startswith(("h.", "lm_head.")) and not _MASK_BUFFER.fullmatch(name):
            raise FormatError(f"{path}: the tensor {name!r} has no place in the model of config.json")
    return tensors
