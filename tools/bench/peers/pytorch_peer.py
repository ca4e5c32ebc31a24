"""transformers' GPT-2, with fused attention."""

from typing import Any

import torch
import transformers


class Peer:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        torch.set_num_threads(threads)
        transformers.logging.disable_progress_bar()
        settings = {"attn_implementation": "sdpa", "activation_function": "gelu_pytorch_tanh"}
        self._model = transformers.GPT2LMHeadModel.from_pretrained(model, **settings).eval()
        for parameter in self._model.parameters():  # out of the mapped file, where they are not aligned
            parameter.data = parameter.data.clone()

    def logits(self, ids: list[int]) -> Any:
        with torch.inference_mode():
            return self._model(torch.tensor([ids]), use_cache=False).logits[0].numpy()

    def generate(self, first: int, count: int) -> list[int]:
        tokens, cache = [first], transformers.DynamicCache(config=self._model.config)
        with torch.inference_mode():
            for _ in range(count):
                result = self._model(torch.tensor([tokens[-1:]]), cache=cache, use_cache=True)
                tokens.append(int(result.logits.numpy().argmax()))
        return tokens[1:]
