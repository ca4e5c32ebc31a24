"""Writes what PEFT, build-nanogpt and other trainers save, without PyTorch."""

import json
import sys
import types
from unittest import mock

import numpy as np
from safetensors.numpy import save_file

from support import tiny, torch_files


class GPTConfig:
    """Pickles as the config object of a training script."""

    __module__ = "train_gpt2"


def state(weights, prefix="", *, linear=False):
    """A model's state dict. `linear` stores the blocks' matrices as nn.Linear does."""
    tensors = {
        f"{prefix}transformer.{name}": np.ascontiguousarray(t.T if linear and name.startswith("h.") else t)
        for name, t in tiny.named_tensors(weights).items()
        if name != "lm_head.weight"
    }
    return tensors | {f"{prefix}lm_head.weight": weights.head}


def write_build_nanogpt(path, weights, **settings):
    c, config = weights.config, GPTConfig()
    vars(config).update(block_size=c.context_length, vocab_size=c.vocab_size, n_layer=c.n_layer)
    vars(config).update(n_head=c.n_head, n_embd=c.n_embd, **settings)
    with mock.patch.dict(sys.modules, train_gpt2=types.SimpleNamespace(GPTConfig=GPTConfig)):
        return torch_files.save({"model": state(weights, linear=True), "config": config, "step": 5}, path)


def factors(module, inputs, outputs, rank=2):
    """LoRA's A and B for a module, in eighths, so that their product is exact."""
    a = (np.arange(rank * inputs, dtype="f") % 7 - 3).reshape(rank, inputs) / 8
    b = (np.arange(outputs * rank, dtype="f") % 5 - 2).reshape(outputs, rank) / 8
    names = ("embedding_A", "embedding_B") if module.endswith(("wte", "wpe")) else ("A.weight", "B.weight")
    return {f"{module}.lora_{name}": factor for name, factor in zip(names, (a, b), strict=True)}


def write_lora(folder, base, tensors, filename="adapter_model.safetensors", **settings):
    folder.mkdir(parents=True, exist_ok=True)
    config = {"peft_type": "LORA", "base_model_name_or_path": str(base), "r": 2, "lora_alpha": 4}
    (folder / "adapter_config.json").write_text(json.dumps(config | settings))
    save = torch_files.save if filename.endswith(".bin") else save_file
    save({f"base_model.model.{name}": tensor for name, tensor in tensors.items()}, folder / filename)
    return folder
