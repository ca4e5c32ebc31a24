"""transformers' own model, with fused attention."""

import copy
from collections.abc import Callable
from typing import Any

import torch
import transformers

from gpt2asm._bench.runner import Sampler, Texts
from tools.bench.options import LOOKUP
from tools.bench.peers.stepper import Stepper

LOOKED_UP = 10  # tokens at a time


def _load(source: str) -> Any:
    config = transformers.AutoConfig.from_pretrained(source)
    if config.model_type == "gpt2":
        config.activation_function = "gelu_pytorch_tanh"
    settings = {"config": config, "attn_implementation": "sdpa", "dtype": torch.float32}
    model = transformers.AutoModelForCausalLM.from_pretrained(source, **settings).eval()
    model.generation_config.eos_token_id = None  # so that every text has its full length
    for parameter in model.parameters():  # out of the mapped file, where they are not aligned
        parameter.data = parameter.data.clone()
    return model


class Peer(Stepper):
    """A plain loop costs less than transformers' `generate`, so only a draft uses that."""

    def __init__(self, model: str, precision: str, threads: int) -> None:
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        self._model = _load(model)
        self._drafts: dict[str, dict[str, Any]] = {LOOKUP: {"prompt_lookup_num_tokens": LOOKED_UP}}
        self._drafting: dict[str, Any] = {}

    def drafted(self, draft: str) -> "Peer":
        if draft not in self._drafts:
            self._drafts[draft] = {"assistant_model": _load(draft)}
        twin = copy.copy(self)
        twin._drafting = self._drafts[draft]
        return twin

    def begin(self, batch: int, length: int) -> None:
        self._cache, self._length = transformers.DynamicCache(config=self._model.config), length

    def forward(self, rows: Texts, seen: int, wanted: int) -> Any:
        cache = (
            {"use_cache": True, "cache": self._cache} if len(rows[0]) < self._length else {"use_cache": False}
        )
        with torch.inference_mode():
            return self._model(torch.tensor(rows), logits_to_keep=wanted, **cache).logits.numpy()

    def chooser(self, sampler: Sampler) -> Callable[[Any], list[int]]:
        if sampler.greedy:
            return super().chooser(sampler)
        torch.manual_seed(sampler.seed)
        top_k, top_p = sampler.top_k, sampler.top_p
        cut = transformers.TopKLogitsWarper(top_k) if top_k else transformers.TopPLogitsWarper(top_p)
        return lambda logits: cut(None, torch.from_numpy(logits)).softmax(-1).multinomial(1)[:, 0].tolist()

    def logprobs(self, logits: Any, targets: list[int]) -> Any:
        losses = torch.nn.functional.cross_entropy(
            torch.from_numpy(logits), torch.tensor(targets), reduction="none"
        )
        return -losses.numpy()

    def generate(self, prompts: Texts, count: int, sampler: Sampler) -> Texts:
        if not self._drafting:
            return super().generate(prompts, count, sampler)
        torch.manual_seed(sampler.seed)
        cuts = {} if sampler.greedy else {"top_k": sampler.top_k or 0, "top_p": sampler.top_p or 1.0}
        ids = torch.tensor(prompts)
        with torch.inference_mode():
            texts = self._model.generate(
                ids, max_new_tokens=count, do_sample=bool(cuts), **cuts, **self._drafting
            )
        return [text[len(prompts[0]) :][:count] for text in texts.tolist()]
