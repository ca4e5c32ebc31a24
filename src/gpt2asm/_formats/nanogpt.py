"""nanoGPT's checkpoints: the `ckpt.pt` that its train.py writes."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from gpt2asm._base.errors import FormatError
from gpt2asm._base.files import file_identity
from gpt2asm._base.weights import Config
from gpt2asm._formats import hub
from gpt2asm._formats.checkpoint import Checkpoint, check_shape, tensor_shapes
from gpt2asm._formats.pytorch import Saved
from gpt2asm._formats.state_dict import HEAD, plain_names, select
from gpt2asm._formats.tokenizer import GPT2_EOT, Tokenizer, default_eot, find_tokenizer, open_tokenizer

FILENAME = "ckpt.pt"

_SIZES = ("vocab_size", "block_size", "n_layer", "n_head", "n_embd")
# A model that was fine-tuned from GPT-2 has the first of these sizes, and one trained anew has the second.
_GPT2_ROWS = (GPT2_EOT + 1, 50304)
_MOST_PADDING = 127  # Trainers round the vocabulary up to a multiple of 64 or 128.


def is_nanogpt(saved: Saved) -> bool:
    """Whether a PyTorch file has the settings that nanoGPT saves with its weights."""
    return isinstance(saved.root, dict) and isinstance(saved.root.get("model_args"), dict)


def open_nanogpt(saved: Saved, tokenizer: Tokenizer | None) -> Checkpoint:
    """Open a checkpoint. It records no vocabulary, so the tokenizer tells ids from padding."""
    path, arguments = saved.path, saved.root["model_args"]
    config = _parse_arguments(path, arguments)
    shapes = (
        (name, shape[::-1] if name.startswith("h.") else shape)  # its matrices are (out, in)
        for name, shape in tensor_shapes(config)
        if arguments.get("bias", True) or not name.endswith(".bias")
    )
    stored = plain_names(path, saved.tensors(saved.root.get("model")).items())
    tensors = select(path, stored, shapes, "model_args")

    beside = find_tokenizer(path.parent)
    tokenizer = tokenizer or (open_tokenizer(beside) if beside else None)
    uses_gpt2 = config.vocab_size in _GPT2_ROWS
    if tokenizer and config.vocab_size - tokenizer.size > _MOST_PADDING:
        raise FormatError(
            f"{tokenizer.path} has {tokenizer.size:,} tokens, but the vocabulary of {path} has "
            f"{config.vocab_size:,}, too many to be padding: pass tokenizer= (--tokenizer) the model's own"
        )
    if tokenizer and tokenizer.size <= config.vocab_size:
        config = dataclasses.replace(config, vocab_size=tokenizer.size, eot_token=tokenizer.eot_token)
    elif uses_gpt2:
        config = dataclasses.replace(config, vocab_size=GPT2_EOT + 1)
    for name, tensor in tensors.items():
        if name.startswith("h."):
            tensors[name] = tensor.transposed()
        elif name in ("wte.weight", HEAD):
            tensors[name] = dataclasses.replace(tensor, shape=(config.vocab_size, config.n_embd))

    def default_tokenizer() -> Path | None:
        return beside or (find_tokenizer(hub.GPT2) if uses_gpt2 else None)

    identity = file_identity(path)
    return Checkpoint(str(path), config, identity, (path,), tensors, default_tokenizer, tied_head=False)


def _parse_arguments(path: Path, arguments: dict[str, object]) -> Config:
    for name in arguments:
        if name not in (*_SIZES, "bias", "dropout"):  # a fork's, which may change anything
            raise FormatError(f"{path}: model_args has {name!r}, which is not one of nanoGPT's settings")
    if not isinstance(arguments.get("bias", True), int):
        raise FormatError(f"{path}: expected True or False for bias in model_args")

    def size(name: str) -> int:
        value = arguments.get(name)
        if type(value) is not int or value.bit_length() > 63:
            raise FormatError(f"{path}: expected a whole number for {name} in model_args")
        return value

    vocab, positions, layers, heads, width = map(size, _SIZES)
    config = Config(
        vocab, positions, layers, heads, width, 4 * width, default_eot(vocab), activation_function="gelu"
    )
    check_shape(path, config)
    return config
