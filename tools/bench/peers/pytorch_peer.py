"""transformers' GPT-2, with fused attention."""

from typing import Any

import torch
from transformers import GPT2LMHeadModel


class Peer:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        settings = {"attn_implementation": "sdpa", "activation_function": "gelu_pytorch_tanh"}
        self._model = GPT2LMHeadModel.from_pretrained(model, **settings).eval()
        for parameter in self._model.parameters():  # out of the mapped file, where they are not aligned
            parameter.data = parameter.data.clone()

    def logits(self, ids: list[int]) -> Any:
        return self._model(torch.tensor([ids]), use_cache=False).logits[0].numpy()

    def generate(self, first: int, count: int) -> list[int]:
        tokens, past = [first], None
        for _ in range(count):
            result = self._model(torch.tensor([tokens[-1:]]), past_key_values=past, use_cache=True)
            past = result.past_key_values
            tokens.append(int(result.logits.argmax()))
        return tokens[1:]
