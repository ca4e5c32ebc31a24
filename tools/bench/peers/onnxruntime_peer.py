"""A graph of ONNX Runtime's fused operators, with a KV cache that is updated in place. int8 is dynamic."""

from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

from gpt2asm._base.weights import Floats, Linear, Norm, Weights
from gpt2asm._formats import open_checkpoint
from tools.bench.peers import LARGEST_WEIGHT, Stepper, quantize

FUSED = "com.microsoft"


def _graph(weights: Weights, precision: str) -> tuple[bytes, dict[str, Any]]:
    """The model, and the tensors that it names. They stay outside it, since protobuf is slow to copy them."""
    config = weights.config
    nodes: list[Any] = []
    constants: dict[str, Any] = {}

    def constant(array: Any) -> str:
        name = f"c{len(constants)}"
        constants[name] = np.ascontiguousarray(array)
        return name

    def node(operator: str, *inputs: str, also: tuple[str, ...] = (), **attributes: Any) -> str:
        name = f"n{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [name, *also], name, **attributes))
        return name

    def norm(x: str, layer: Norm) -> str:
        gain, bias = constant(layer.gain), constant(layer.bias)
        return node("LayerNormalization", x, gain, bias, epsilon=config.layer_norm_epsilon)

    def product(x: str, weight: Floats, *bias: str) -> str:
        if precision == "int8":
            stored, scales = map(constant, quantize(weight, LARGEST_WEIGHT))
            return node("DynamicQuantizeMatMul", x, stored, scales, "", *bias, domain=FUSED)
        x = node("MatMul", x, constant(weight))
        return node("Add", x, *bias) if bias else x

    def linear(x: str, layer: Linear) -> str:
        return product(x, layer.weight, constant(layer.bias))

    tokens = node("Gather", constant(weights.wte), "ids")
    x = node("Add", tokens, node("Gather", constant(weights.wpe), "positions"))
    heads = {"num_heads": config.n_head, "kv_num_heads": config.n_head, "domain": FUSED}
    for i, block in enumerate(weights.blocks):
        past, present = ((f"{name}{2 * i}", f"{name}{2 * i + 1}") for name in ("past", "present"))
        qkv = linear(norm(x, block.ln1), block.qkv)
        attended = node("GroupQueryAttention", qkv, "", "", *past, "last", "total", also=present, **heads)
        x = node("Add", x, linear(attended, block.attproj))
        hidden = node("FastGelu", linear(norm(x, block.ln2), block.fc), domain=FUSED)
        x = node("Add", x, linear(hidden, block.fcproj))
    product(norm(x, weights.lnf), weights.head.T)
    nodes[-1].output[0] = "logits"

    value, caches = helper.make_tensor_value_info, range(2 * config.n_layer)
    shape = [1, config.n_head, config.context_length, config.head_size]
    given = [value(name, TensorProto.INT64, [1, "tokens"]) for name in ("ids", "positions")]
    given += [value("last", TensorProto.INT32, [1]), value("total", TensorProto.INT32, [])]
    given += [value(f"past{i}", TensorProto.FLOAT, shape) for i in caches]
    results = [value("logits", TensorProto.FLOAT, [1, "tokens", config.vocab_size])]
    results += [value(f"present{i}", TensorProto.FLOAT, shape) for i in caches]
    graph = helper.make_graph(nodes, "gpt2", given, results)
    for name, array in constants.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = graph.initializer.add(name=name, data_type=kind, dims=array.shape)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=name)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(FUSED, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), constants


class Peer(Stepper):
    def __init__(self, model: str, precision: str, threads: int) -> None:
        weights = open_checkpoint(model).read()
        config, wrap = weights.config, onnxruntime.OrtValue.ortvalue_from_numpy
        graph, constants = _graph(weights, precision)
        self._constants = list(map(wrap, constants.values()))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_external_initializers(list(constants), self._constants)
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._binding = self._session.io_binding()
        self._out = np.zeros((config.context_length, config.vocab_size), np.float32)
        shape = (2 * config.n_layer, 1, config.n_head, config.context_length, config.head_size)
        self._caches = np.zeros(shape, np.float32)
        for i, cache in enumerate(map(wrap, self._caches)):
            self._binding.bind_ortvalue_input(f"past{i}", cache)
            self._binding.bind_ortvalue_output(f"present{i}", cache)

    def logits(self, ids: list[int], seen: int = 0) -> Any:
        total, out = seen + len(ids), self._out[: len(ids)]
        given = {
            "ids": np.array([ids]),
            "positions": np.arange(seen, total)[None],
            "last": np.array([total - 1], np.int32),
            "total": np.array(total, np.int32),
        }
        for name, array in given.items():
            self._binding.bind_cpu_input(name, array)
        self._binding.bind_output("logits", "cpu", 0, np.float32, [1, *out.shape], out.ctypes.data)
        self._session.run_with_iobinding(self._binding)
        return out
