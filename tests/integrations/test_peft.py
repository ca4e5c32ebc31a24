"""Adapters that peft really saves give the logits of the model that saved them."""

import numpy as np
import peft
import pytest
import torch
import transformers

import gpt2asm
from support import tiny
from support.kinds import BOUND, IDS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # peft remarks on tied and turned matrices.

ADAPTERS = {
    "default": {},
    "all linear": {"target_modules": "all-linear", "use_rslora": True},
    "patterns": {
        "target_modules": ["c_attn", "c_proj"],
        "rank_pattern": {"attn.c_proj": 2},
        "alpha_pattern": {r"^transformer.h.1.*": 3},
    },
    "one layer": {"layers_to_transform": [1]},
    "embeddings": {"target_modules": ["wte", "wpe"]},
    "head": {"target_modules": ["lm_head"]},
    "both ends": {"target_modules": ["wte", "lm_head"]},
    "both ends tied": {"target_modules": ["wte", "lm_head"], "ensure_weight_tying": True},
    "embeddings tied": {"target_modules": ["wte"], "ensure_weight_tying": True},
    "whole embeddings": {"modules_to_save": ["wte"]},
    "whole head": {"modules_to_save": ["lm_head", "ln_f"]},
    "whole ends": {"modules_to_save": ["wte", "lm_head"]},
    "whole embeddings tied": {"modules_to_save": ["wte"], "ensure_weight_tying": True},
    "whole head tied": {"modules_to_save": ["lm_head"], "ensure_weight_tying": True},
    "all biases": {"bias": "all"},
    "some biases": {"bias": "lora_only"},
}


@pytest.mark.parametrize("form", ["safetensors", "bin", "resized", "resized bin"])
@pytest.mark.parametrize("name", ADAPTERS)
def test_logits(tmp_path, name, form):
    torch.manual_seed(0)
    base = transformers.GPT2LMHeadModel.from_pretrained(
        tiny.write_huggingface(tmp_path, tiny.random_weights())
    )
    if "resized" in form:
        base.resize_token_embeddings(310, mean_resizing=False)
    ids = [base.config.vocab_size - 1, *IDS[1:]]
    model = peft.get_peft_model(
        base, peft.LoraConfig("CAUSAL_LM", r=4, lora_alpha=6, **ADAPTERS[name])
    ).eval()
    with torch.no_grad():
        before = model(torch.tensor([ids])).logits[0].numpy()
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += 0.1 * torch.randn_like(parameter)
        expected = model(torch.tensor([ids])).logits[0].numpy()
    model.save_pretrained(tmp_path / "adapter", safe_serialization="bin" not in form)

    with gpt2asm.load(tmp_path / "adapter", threads=1) as ours:
        miss = np.abs(ours.logits(ids) - expected).max()
    print(f"largest difference {miss:.1e}")
    assert miss < BOUND < np.abs(before - expected).max() / 10
