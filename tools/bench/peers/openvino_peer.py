"""A stateful OpenVINO graph with fused attention. fp32 is held to fp32; int8 has compressed weights."""

from typing import Any

import numpy as np
import openvino
import openvino.opset13 as op

from gpt2asm._formats import open_checkpoint
from gpt2asm._weights import Floats, Linear, Norm, Weights
from tools.bench.peers import Stepper, quantize


def _graph(weights: Weights, precision: str) -> Any:
    config = weights.config
    sinks: list[Any] = []
    ids, positions = (op.parameter([-1, -1], np.int64, name=name) for name in ("ids", "positions"))
    beam = op.parameter([-1], np.int32, name="beam_idx")

    def constant(array: Any) -> Any:
        return op.constant(np.array(array, order="C"))

    def norm(x: Any, layer: Norm) -> Any:
        x = op.mvn(x, constant([-1]), True, config.layer_norm_epsilon, "inside_sqrt")
        return op.add(op.multiply(x, constant(layer.gain)), constant(layer.bias))

    def product(x: Any, weight: Floats) -> Any:
        if precision == "fp32":
            return op.matmul(x, constant(weight.T), False, True)
        signed, scales = quantize(weight)
        stored = op.convert(constant(signed.T.view(np.uint8) ^ 128), np.float32)
        zero = op.convert(constant(np.full((len(scales), 1), 128, np.uint8)), np.float32)
        return op.matmul(x, op.multiply(op.subtract(stored, zero), constant(scales[:, None])), False, True)

    def linear(x: Any, layer: Linear) -> Any:
        return op.add(product(x, layer.weight), constant(layer.bias))

    def remembered(new: Any) -> Any:
        name, shape = f"cache{len(sinks)}", [-1, config.n_head, -1, config.head_size]
        empty = op.constant(np.zeros((1, config.n_head, 0, config.head_size), np.float32))
        past = op.read_value(empty, name, np.float32, openvino.PartialShape(shape))
        both = op.concat([op.gather(past, beam, constant(0)), new], 2)
        sinks.append(op.assign(both, name))
        return both

    x = op.add(op.gather(constant(weights.wte), ids, 0), op.gather(constant(weights.wpe), positions, 0))
    by_head, swap = constant([0, 0, config.n_head, config.head_size]), constant([0, 2, 1, 3])
    for block in weights.blocks:
        parts = op.split(linear(norm(x, block.ln1), block.qkv), 2, 3).outputs()
        q, k, v = (op.transpose(op.reshape(part, by_head, True), swap) for part in parts)
        attended = op.scaled_dot_product_attention(q, remembered(k), remembered(v), causal=True)
        attended = op.reshape(op.transpose(attended, swap), constant([0, 0, config.n_embd]), True)
        x = op.add(x, linear(attended, block.attproj))
        x = op.add(x, linear(op.gelu(linear(norm(x, block.ln2), block.fc), "tanh"), block.fcproj))
    logits = op.result(product(norm(x, weights.lnf), weights.head.T))
    return openvino.Model([logits], sinks, [ids, positions, beam])


class Peer(Stepper):
    def __init__(self, model: str, precision: str, threads: int) -> None:
        settings: dict[str, Any] = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
        if precision == "fp32":
            settings |= {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}
        graph = _graph(open_checkpoint(model).read(), precision)
        self._request = openvino.Core().compile_model(graph, "CPU", settings).create_infer_request()

    def logits(self, ids: list[int], seen: int = 0) -> Any:
        if not seen:
            self._request.reset_state()
        given = [np.array([ids]), np.arange(seen, seen + len(ids))[None], np.zeros(1, np.int32)]
        return self._request.infer(given, share_outputs=True)[0][0]
