"""OpenVINO GenAI's two ways of guessing ahead. Without them, it generates as plain OpenVINO does."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import openvino
import openvino.opset13 as op
import openvino_genai as genai  # type: ignore[import-not-found]

from gpt2asm._base.weights import Weights
from gpt2asm._bench.jobs import LONGEST
from gpt2asm._bench.runner import Sampler, Texts
from gpt2asm._formats import open_checkpoint
from tools.bench.options import LOOKUP
from tools.bench.peers.openvino_peer import PRODUCTS, build_graph, constant, settings_for

GUESSED, MATCHED = 3, 3  # tokens: in a guess, and in the longest run that is looked up
_BLOCK = 32  # tokens in each block of its KV cache


def _write(weights: Weights, mode: str, folder: Path) -> str:
    """It checks that a draft has the model's tokenizer. Prompts come as ids, so any shared graph will do."""
    folder.mkdir()
    graph = build_graph(weights, PRODUCTS[mode], paged=True)
    openvino.save_model(graph, folder / "openvino_model.xml", False)
    text = op.parameter([-1], openvino.Type.string)
    results = []
    for name in ("input_ids", "attention_mask"):
        results.append(op.result(op.unsqueeze(op.shape_of(text), constant(0))))
        results[-1].output(0).set_names({name})
    openvino.save_model(openvino.Model(results, [text]), folder / "openvino_tokenizer.xml")
    return str(folder)


class Pipeline:
    def __init__(self, weights: Weights, mode: str, threads: int, draft: str) -> None:
        scheduler = genai.SchedulerConfig()
        scheduler.num_kv_blocks, scheduler.max_num_batched_tokens = LONGEST // _BLOCK + 1, LONGEST
        scheduler.enable_prefix_caching = False
        self._options: dict[str, Any] = {"ignore_eos": True, "eos_token_id": weights.config.eot_token}
        self._options["num_assistant_tokens"] = GUESSED
        settings = settings_for(mode, threads) | {"scheduler_config": scheduler}
        with tempfile.TemporaryDirectory() as folder:
            if draft == LOOKUP:
                settings["prompt_lookup"], self._options["max_ngram_size"] = True, MATCHED
            else:
                path = _write(weights, draft, Path(folder, "draft"))
                own = settings_for(draft, threads)
                settings["draft_model"] = genai.draft_model(path, "CPU", scheduler_config=scheduler, **own)
            self._pipeline = genai.LLMPipeline(
                _write(weights, mode, Path(folder, "model")), "CPU", **settings
            )

    def generate(self, prompts: Texts, count: int, sampler: Sampler) -> Texts:
        options = genai.GenerationConfig(max_new_tokens=count, **self._options)
        if not sampler.greedy:
            options.do_sample, options.rng_seed = True, sampler.seed
            options.top_k, options.top_p = sampler.top_k or options.top_k, sampler.top_p or 1.0
        return [
            text[:count]
            for text in self._pipeline.generate(openvino.Tensor(np.array(prompts)), options).tokens
        ]


class Peer:
    def __init__(self, model: str, mode: str, threads: int) -> None:
        self._model, self._mode, self._threads = model, mode, threads
        self._pipelines: dict[str, Pipeline] = {}

    def drafted(self, draft: str) -> Pipeline:
        if draft not in self._pipelines:
            weights = open_checkpoint(self._model).read()
            self._pipelines[draft] = Pipeline(weights, self._mode, self._threads, draft)
        return self._pipelines[draft]
