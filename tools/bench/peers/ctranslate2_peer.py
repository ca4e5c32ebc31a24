"""CTranslate2, on the model that its own converter would write. It quantises to int8 as it loads."""

import os
import tempfile
from typing import Any

import ctranslate2
import numpy as np

from gpt2asm._base.weights import Floats, Linear, Norm, Weights
from gpt2asm._bench.runner import Sampler, Texts
from gpt2asm._formats import open_checkpoint
from tools.bench.peers.stepper import batches


def _write(weights: Weights, folder: str) -> None:
    def fill(part: Any, layer: Linear | Norm) -> None:
        if isinstance(layer, Linear):
            part.weight, part.bias = layer.weight.T, layer.bias
        else:
            part.gamma, part.beta = layer.gain, layer.bias

    config, specs = weights.config, ctranslate2.specs
    spec = specs.TransformerDecoderModelSpec.from_config(
        config.n_layer, config.n_head, activation=specs.Activation.GELUTanh
    )
    decoder = spec.decoder
    decoder.embeddings.weight, decoder.scale_embeddings = weights.wte, False
    decoder.position_encodings.encodings, decoder.projection.weight = weights.wpe, weights.head
    fill(decoder.layer_norm, weights.lnf)
    for theirs, block in zip(decoder.layer, weights.blocks, strict=True):
        fill(theirs.self_attention.layer_norm, block.ln1)
        fill(theirs.self_attention.linear[0], block.qkv)
        fill(theirs.self_attention.linear[1], block.attproj)
        fill(theirs.ffn.layer_norm, block.ln2)
        fill(theirs.ffn.linear_0, block.fc)
        fill(theirs.ffn.linear_1, block.fcproj)
    spec.register_vocabulary(list(map(str, range(config.vocab_size))))  # each token is spelt as its id
    spec.config.bos_token = spec.config.eos_token = spec.config.unk_token = str(config.eot_token)
    spec.config.layer_norm_epsilon = config.layer_norm_epsilon
    spec.validate()
    spec.optimize()
    spec.save(folder)


def _spelt(texts: Texts) -> list[list[str]]:
    return [list(map(str, text)) for text in texts]


class Peer:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        os.environ.setdefault("CT2_CPU_ALLOCATOR_CACHE_MB", "2048")  # so that it reuses a long pass's buffers
        kind = {"fp32": "float32", "int8": "int8"}[precision]
        with tempfile.TemporaryDirectory() as folder:
            _write(open_checkpoint(model).read(), folder)
            self._generator = ctranslate2.Generator(folder, compute_type=kind, intra_threads=threads)

    def logits(self, ids: list[int]) -> Any:
        return np.asarray(self._generator.forward_batch([ids]))[0]

    def generate(self, prompts: Texts, count: int, sampler: Sampler) -> Texts:
        results = self._generator.generate_batch(
            _spelt(prompts),
            max_length=count,
            end_token=[],
            include_prompt_in_result=False,  # so that it reads a prompt in one pass
            sampling_topk=1 if sampler.greedy else sampler.top_k or 0,
            sampling_topp=sampler.top_p or 1,
        )
        return [list(result.sequences_ids[0]) for result in results]

    def score(self, texts: Texts) -> list[Floats]:
        found: dict[int, Any] = {}
        for batch in batches(texts):
            results = self._generator.score_batch(_spelt([texts[i] for i in batch]), max_input_length=0)
            found |= {i: result.log_probs for i, result in zip(batch, results, strict=True)}
        return [np.array(found[i], np.float32) for i in range(len(texts))]
