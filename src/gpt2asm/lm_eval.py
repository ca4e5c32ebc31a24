"""The `gpt2asm` model for lm-evaluation-harness. Importing this module registers it.

`python -m gpt2asm.lm_eval` is the harness's own command line, with the model registered.
"""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import Any

import gpt2asm
from gpt2asm._base.errors import InputError
from gpt2asm._formats.hub import Source

try:
    from lm_eval.api.instance import Instance
    from lm_eval.api.model import TemplateLM
    from lm_eval.api.registry import register_model
    from lm_eval.models.utils import normalize_gen_kwargs
    from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}: run pip install 'gpt2asm[lm-eval]'", name=error.name) from error
from tqdm import tqdm

__all__ = ["HarnessModel"]

_PROMPTS_AT_ONCE = 32
_MAX_GEN_TOKS = 256
_AS_THEY_ARE = "min_p", "repetition_penalty", "no_repeat_ngram_size"

# These are the generation settings of transformers that gpt2asm lacks, with the values that turn them off.
_OFF: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(["num_beams", "num_beam_groups", "num_return_sequences", "length_penalty"], (1,)),
    **dict.fromkeys(["encoder_repetition_penalty", "guidance_scale", "typical_p"], (1,)),
    **dict.fromkeys(["min_length", "min_new_tokens", "epsilon_cutoff", "eta_cutoff"], (0,)),
    **dict.fromkeys(["encoder_no_repeat_ngram_size", "diversity_penalty", "penalty_alpha"], (0,)),
    **dict.fromkeys(["early_stopping", "renormalize_logits", "remove_invalid_values"], (False,)),
    **dict.fromkeys(["token_healing", "low_memory", "use_mtp", "return_dict_in_generate"], (False,)),
    **dict.fromkeys(
        ["output_scores", "output_logits", "output_attentions", "output_hidden_states"], (False,)
    ),
    **dict.fromkeys(["suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "stop_strings"], ([],)),
    "sequence_bias": ([], {}),
    "use_cache": (True, False),  # Neither value changes the text.
}


@register_model("gpt2asm")
class HarnessModel(TemplateLM):  # type: ignore[misc]
    """Follows the harness's `hf` model in how it encodes, truncates and cuts windows.

    `pretrained` and `options` go to `gpt2asm.load`. Batch sizes and the device have no effect.
    `add_bos_token` says whether a text gets the start token, which by default its tokenizer decides.
    """

    def __init__(
        self,
        pretrained: Source = "gpt2",
        *,
        batch_size: object = None,
        max_batch_size: object = None,
        device: object = None,
        add_bos_token: bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.model = gpt2asm.load(pretrained, **options)
        self.max_length = self.model.config.context_length
        tokenizer = self.model._vocabulary.own.get()
        self._adds_bos = bool(tokenizer and tokenizer.adds_bos) if add_bos_token is None else add_bos_token

    @property
    def eot_token_id(self) -> int:
        if (token := self.model.config.eot_token) is None:
            raise InputError("this task needs the model's end token, but it has none")
        return token

    @property
    def prefix_token_id(self) -> int:
        if (token := self.model.config.bos_token) is None:
            raise InputError("this task needs the model's start token, but it has none")
        return token

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: object) -> list[int]:
        """The harness's tasks type a special token, such as `<|endoftext|>`, to mean that token."""
        ids = self.model.encode(string, special_tokens=True)
        if self._adds_bos and add_special_tokens is not False and ids[:1] != [self.prefix_token_id]:
            return [self.prefix_token_id, *ids]
        return ids

    def _loglikelihood_tokens(
        self, requests: Sequence[tuple[tuple[str, str], list[int], list[int]]], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        for (_, text), _, ending in requests:
            if not 0 < len(ending) <= self.max_length:
                raise InputError(
                    f"the continuation {text[:40]!r} adds {len(ending)} tokens to its context: "
                    f"expected 1 to {self.max_length}"
                )
        pairs = ((context[len(ending) - self.max_length - 1 :], ending) for _, context, ending in requests)
        answers = tqdm(self._answers(pairs), "Scoring", len(requests), disable=disable_tqdm)
        results = []
        for (key, _, _), answer in zip(requests, answers, strict=True):
            self.cache_hook.add_partial("loglikelihood", key, answer)
            results.append(answer)
        return results

    def loglikelihood_rolling(self, requests: Sequence[Instance], disable_tqdm: bool = False) -> list[float]:
        results = []
        for request in tqdm(requests, "Scoring", disable=disable_tqdm):
            ids = self.tok_encode(request.args[0])
            windows = get_rolling_token_windows(ids, self.prefix_token_id, self.max_length, context_len=1)
            results.append(sum(logprob for logprob, _ in self._answers(map(make_disjoint_window, windows))))
            self.cache_hook.add_partial("loglikelihood_rolling", request.args, results[-1])
        return results

    def generate_until(self, requests: Sequence[Instance], disable_tqdm: bool = False) -> list[str]:
        results = []
        for settings, group in groupby(
            tqdm(requests, "Generating", disable=disable_tqdm), lambda r: r.args[1]
        ):
            options = _generation_options(settings)
            if (room := self.max_length - options["max_tokens"]) < 1:
                raise InputError(
                    f"max_gen_toks: expected under {self.max_length}, got {options['max_tokens']}"
                )
            while batch := list(islice(group, _PROMPTS_AT_ONCE)):
                prompts = [self.tok_encode(request.args[0])[-room:] for request in batch]
                seed = random.getrandbits(64)  # The harness has seeded this generator.
                generations = self.model.generate_many(prompts, seed=seed, **options)
                for request, generation in zip(batch, generations, strict=True):
                    results.append(generation.text or "")
                    self.cache_hook.add_partial("generate_until", request.args, results[-1])
        return results

    def _answers(self, pairs: Iterable[tuple[list[int], list[int]]]) -> Iterator[tuple[float, bool]]:
        """Each ending's log-probability, and whether greedy decoding would give it."""
        for score in self.model.score_many(pairs):
            assert score.logprob is not None  # no ending is empty
            yield score.logprob, score.top == score.tokens


def _generation_options(settings: dict[str, Any]) -> dict[str, Any]:
    """A task's generation_kwargs as arguments of `generate`."""
    wanted = {name: value for name, value in settings.items() if not _is_off(name, value)}
    rest = dict(normalize_gen_kwargs(wanted, _MAX_GEN_TOKS))
    temperature = rest.pop("temperature", 1.0)
    options = {
        "max_tokens": rest.pop("max_gen_toks"),
        "stop": [stop for stop in rest.pop("until") if stop],
        "temperature": temperature if rest.pop("do_sample") else 0.0,
        "top_k": rest.pop("top_k", None) or None,  # transformers takes 0 as no limit
        "top_p": rest.pop("top_p", None),
    }
    options |= {name: rest.pop(name) for name in _AS_THEY_ARE if name in rest}
    if rest:
        raise InputError(f"gpt2asm has no generation setting {min(rest)}")
    return options


def _is_off(name: str, value: object) -> bool:
    """Whether a setting asks for nothing. In transformers, None leaves any setting unset."""
    return value is None or value in _OFF.get(name, ())


if __name__ == "__main__":
    from lm_eval.__main__ import cli_evaluate

    cli_evaluate()
