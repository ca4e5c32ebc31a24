"""Hugging Face's checkpoints: a config.json and the weights, in a folder or on the hub."""

from __future__ import annotations

import json
import re
from itertools import islice
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from gpt2asm._base.errors import FileError, FormatError, OutOfMemoryError, hint
from gpt2asm._base.files import file_errors, read_json, read_start, wrong_kind
from gpt2asm._base.limits import small_file
from gpt2asm._base.weights import Config
from gpt2asm._formats import hub
from gpt2asm._formats.checkpoint import MOST_AXES, Checkpoint, Tensor, check_shape, tensor_shapes
from gpt2asm._formats.pytorch import is_pytorch, read_pytorch
from gpt2asm._formats.state_dict import HEAD, LANGUAGE_MODEL, OLD_HEAD, plain_names, select, select_linear
from gpt2asm._formats.tokenizer import OwnTokenizer, Tokenizer, search_for_tokenizer
from gpt2asm._formats.wrappers import find_state, unwrap

INDEX_SUFFIX = ".index.json"
_GENERATION_FILENAME = "generation_config.json"

WEIGHTS = [  # in transformers' order of preference
    name + suffix for name in ("model.safetensors", "pytorch_model.bin") for suffix in ("", INDEX_SUFFIX)
]
_TANH_GELU = ("gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate")
_ERF_GELU = ("gelu", "gelu_python")

# Settings that change the mathematics, each with the values that gpt2asm computes. The first is the default.
_ALLOWED: dict[str, tuple[object, ...]] = {
    "model_type": ("gpt2",),
    "activation_function": _TANH_GELU + _ERF_GELU,
    "scale_attn_weights": (True, False),
    "scale_attn_by_inverse_layer_idx": (False, True),
    "tie_word_embeddings": (True, False),
    "add_cross_attention": (False,),
    "is_causal": (True,),
    "position_embedding_type": ("absolute", None),
    "pruned_heads": ({}, None),
    "quantization_config": (None,),
    "auto_map": ({}, None),  # the model's own code
    "transformers_weights": (None,),  # other weights than those of the usual names
}
# Words in the names of forks' settings that change the mathematics, unless they are null, false or 0.
_FORK_SETTING = re.compile(
    r"(?:^|_)(?:rope|rotary|alibi|sliding_window|window_size|attention_window|multi_query|qk_norm|rms_?norm"
    r"|parallel_(?:attn|residual|block)|residual_connection_post_layernorm|softcap(?:ping)?|mup)(?:_|$)"
)


class NoWeightsError(FileError):
    """A model has a config.json, but no weights."""


def open_huggingface(place: Path | str, weights: Path | None, tokenizer: Tokenizer | None) -> Checkpoint:
    """Open the model in a folder or on the hub, or a weights file with the config.json in `place`."""
    search = hub.Search(place)
    config_path = search.find("config.json")
    if config_path is None:
        raise FileError(f"{place} has no config.json")
    settings = read_json(small_file(config_path))
    # The settings are checked first, so that a model that is refused costs no download of its weights.
    config = _parse_config(config_path, settings)
    name = str(weights or place)
    weights, shards = (
        (weights, _find_shards(search, weights)) if weights else _find_weights(search, config_path)
    )
    files = tuple(dict.fromkeys([config_path, weights, *shards]))
    identity = "+".join(hub.identity(place, path) for path in files)

    stored = {key: t for key, t in _read_model(weights, shards).items() if key.startswith(LANGUAGE_MODEL)}
    tied = bool(settings.get("tie_word_embeddings", True))
    if tied and "wte.weight" in stored:
        stored.pop(OLD_HEAD, None)  # transformers no longer knows this name, and so ties the head.
    # This matrix is never square, so it shows how all are stored.
    qkv = stored.get("h.0.attn.c_attn.weight")
    is_linear = qkv and qkv.shape == (3 * config.n_embd, config.n_embd)
    tensors = (select_linear if is_linear else select)(weights, stored, tensor_shapes(config), "config.json")
    if not tied and HEAD not in tensors:
        raise FormatError(f"{weights}: the head is untied, but wte.weight or {HEAD} is missing")
    own = OwnTokenizer(tokenizer, lambda: find_own_tokenizer(search))
    search.find_extra(_GENERATION_FILENAME, beside=config_path)
    if generation := hub.find(config_path.parent, _GENERATION_FILENAME):
        files += (generation,)
    configs = settings, _read_generation_config(generation)
    return Checkpoint(name, config, identity, files, tensors, own, tied, settings=configs)


def is_safetensors(path: Path) -> bool:
    """Whether a file starts as a safetensors file does: a length, and then JSON."""
    return read_start(path, 9)[0][7:] == b"\0{"


def _parse_config(path: Path, settings: dict[str, Any]) -> Config:
    for name, allowed in _ALLOWED.items():
        if settings.get(name, allowed[0]) not in allowed:
            found, expected = spell(settings[name]), " or ".join(map(json.dumps, allowed))
            raise FormatError(f"{path}: {name} is {found}, but only {expected} is supported")
    for name, value in settings.items():
        if value and _FORK_SETTING.search(name):
            raise FormatError(f"{path}: {spell(name)} is {spell(value)}, but GPT-2 has no such setting")

    def integer(*names: str, default: int) -> int:
        """The first of these settings that is given. The defaults are transformers' own."""
        for name in names:
            value = settings.get(name)
            if type(value) is int:
                return value
            if value is not None:
                raise FormatError(f"{path}: expected a whole number for {name}, found {spell(value)}")
        return default

    epsilon = settings.get("layer_norm_epsilon", 1e-5)
    if type(epsilon) not in (int, float) or not 0 < epsilon <= 1:
        raise FormatError(f"{path}: expected a layer_norm_epsilon in (0, 1], found {spell(epsilon)}")
    width = integer("hidden_size", "n_embd", default=768)
    config = Config(
        vocab_size=integer("vocab_size", default=50257),
        context_length=integer("max_position_embeddings", "n_positions", default=1024),
        n_layer=integer("num_hidden_layers", "n_layer", default=12),
        n_head=integer("num_attention_heads", "n_head", default=12),
        n_embd=width,
        n_inner=integer("n_inner", default=4 * width),
        eot_token=None,
        layer_norm_epsilon=float(epsilon),
        activation_function="gelu" if settings.get("activation_function") in _ERF_GELU else "gelu_new",
        scale_attn_weights=bool(settings.get("scale_attn_weights", True)),
        scale_attn_by_inverse_layer_idx=bool(settings.get("scale_attn_by_inverse_layer_idx")),
    )
    check_shape(path, config)
    return config


def spell(value: object) -> str:
    """The start of a setting, as JSON."""
    return "".join(islice(json.JSONEncoder().iterencode(value), 40))[:200]


def _read_generation_config(path: Path | None) -> dict[str, Any]:
    """transformers does without one that it cannot read."""
    try:
        return read_json(small_file(path)) if path else {}
    except (FormatError, FileError) as error:
        hint(f"{error}; carrying on without it")
        return {}


def find_own_tokenizer(search: hub.Search) -> Path | None:
    """A model runs on token ids without a tokenizer, so one that is out of reach is only a warning."""
    try:
        return search_for_tokenizer(search)
    except hub.UnreachableError as error:
        hub.warn_of_absence(error, "a tokenizer")
        return None


def _find_weights(search: hub.Search, config_path: Path) -> tuple[Path, list[Path]]:
    """The preferred weights file or index, and its shards. Offline, only a wholly cached set counts."""
    unreachable = None
    for filename in WEIGHTS:
        weights = None
        try:
            if weights := search.find(filename, beside=config_path):
                return weights, _find_shards(search, weights)
        except hub.UnreachableError as error:
            if weights or not unreachable:  # A missing shard says more than a file that may not exist.
                unreachable = error
    raise unreachable or NoWeightsError(
        f"{search.place} has no model.safetensors or pytorch_model.bin, whole or in shards"
    )


def _find_shards(search: hub.Search, index: Path) -> list[Path]:
    """The files that an index lists. A file that is not an index is its own only shard."""
    if not index.name.endswith(INDEX_SUFFIX):
        return [index]
    weight_map = read_json(small_file(index)).get("weight_map")
    if not isinstance(weight_map, dict) or not all(
        isinstance(name, str) and name.isprintable() and Path(name).name == name
        for name in weight_map.values()
    ):
        raise FormatError(f"{index}: expected a weight_map that names files beside it")
    shards = []
    for name in sorted(set(weight_map.values())):
        if (shard := search.find(name, beside=index)) is None:
            raise FileError(f"{search.place} has no {name}, which {index.name} lists")
        shards.append(shard)
    return shards


def _read_model(weights: Path, shards: list[Path]) -> dict[str, Tensor]:
    """The model's tensors by their plain names, wherever a trainer has put them."""
    if shards == [weights] and not is_safetensors(weights) and is_pytorch(weights):
        return plain_names(weights, find_state(read_pytorch(weights)).items())
    stored = plain_names(weights, (item for shard in shards for item in read_tensors(shard).items()))
    return plain_names(weights, unwrap(weights, stored).items())


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors file, or of a plain state dict from `torch.save`."""
    if is_safetensors(path):
        return _read_safetensors(path)
    if not is_pytorch(path):
        raise wrong_kind(path, "a safetensors file or a file from torch.save")
    saved = read_pytorch(path)
    return saved.tensors(saved.root)


def _read_safetensors(path: Path) -> dict[str, Tensor]:
    """Find each tensor's place in a file.

    The safetensors library only checks the file, since it can neither map tensors for NumPy nor read bf16.
    """
    try:
        with file_errors(path), safe_open(path, "numpy"), path.open("rb") as file:
            entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
    except (SafetensorError, ValueError, RecursionError) as error:
        raise FormatError(f"{path}: truncated or damaged: {error!s:.200}") from error
    except MemoryError as error:
        raise OutOfMemoryError(f"{path}: out of memory: it is too large to map") from error
    entries.pop("__metadata__", None)
    for name, entry in entries.items():
        if not isinstance(entry, dict) or not isinstance(entry["dtype"], str) or entry["shape"][MOST_AXES:]:
            raise FormatError(f"{path}: expected a whole, plain tensor as {name!r}")
    return {
        name: Tensor.row_major(path, start + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))
        for name, entry in entries.items()
    }
