"""A graph of ONNX Runtime's fused operators, with a KV cache that is updated in place. int8 is dynamic."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic

from gpt2asm._formats import open_checkpoint
from gpt2asm._weights import Linear, Norm, Weights

FUSED = "com.microsoft"


def _graph(weights: Weights) -> Any:
    config = weights.config
    nodes: list[Any] = []
    constants: list[Any] = []

    def constant(array: Any) -> str:
        constants.append(numpy_helper.from_array(np.ascontiguousarray(array), f"c{len(constants)}"))
        return str(constants[-1].name)

    def node(operator: str, *inputs: str, also: tuple[str, ...] = (), **attributes: Any) -> str:
        name = f"n{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [name, *also], name, **attributes))
        return name

    def norm(x: str, layer: Norm) -> str:
        return node(
            "LayerNormalization",
            x,
            constant(layer.gain),
            constant(layer.bias),
            epsilon=config.layer_norm_epsilon,
        )

    def linear(x: str, layer: Linear) -> str:
        return node("Add", node("MatMul", x, constant(layer.weight)), constant(layer.bias))

    x = node(
        "Add",
        node("Gather", constant(weights.wte), "ids"),
        node("Gather", constant(weights.wpe), "positions"),
    )
    heads = {"num_heads": config.n_head, "kv_num_heads": config.n_head, "domain": FUSED}
    for i, block in enumerate(weights.blocks):
        inputs = (
            linear(norm(x, block.ln1), block.qkv),
            "",
            "",
            f"past{2 * i}",
            f"past{2 * i + 1}",
            "last",
            "total",
        )
        attended = node(
            "GroupQueryAttention", *inputs, also=(f"present{2 * i}", f"present{2 * i + 1}"), **heads
        )
        x = node("Add", x, linear(attended, block.attproj))
        x = node(
            "Add",
            x,
            linear(node("FastGelu", linear(norm(x, block.ln2), block.fc), domain=FUSED), block.fcproj),
        )
    nodes.append(
        helper.make_node("MatMul", [norm(x, weights.lnf), constant(weights.head.T)], ["logits"], "head")
    )

    value, caches = helper.make_tensor_value_info, range(2 * config.n_layer)
    shape = [1, config.n_head, config.context_length, config.head_size]
    given = [value(name, TensorProto.INT64, [1, "tokens"]) for name in ("ids", "positions")]
    given += [value("last", TensorProto.INT32, [1]), value("total", TensorProto.INT32, [])]
    given += [value(f"past{i}", TensorProto.FLOAT, shape) for i in caches]
    results = [value("logits", TensorProto.FLOAT, [1, "tokens", config.vocab_size])]
    results += [value(f"present{i}", TensorProto.FLOAT, shape) for i in caches]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(FUSED, 1)]
    return helper.make_model(
        helper.make_graph(nodes, "gpt2", given, results, constants), opset_imports=opsets, ir_version=10
    )


class Peer:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        weights = open_checkpoint(model).read()
        self._config = config = weights.config
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "gpt2.onnx")
            onnx.save(_graph(weights), path)
            if precision == "int8":
                extra = {"DefaultTensorType": TensorProto.FLOAT}
                quantize_dynamic(
                    path, path, ["MatMul"], per_channel=True, weight_type=QuantType.QInt8, extra_options=extra
                )
            self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._binding, self._out = (
            self._session.io_binding(),
            np.zeros((config.context_length, config.vocab_size), "f4"),
        )
        self._caches = np.zeros(
            (2 * config.n_layer, 1, config.n_head, config.context_length, config.head_size), "f4"
        )
        for i, cache in enumerate(map(onnxruntime.OrtValue.ortvalue_from_numpy, self._caches)):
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

    def generate(self, first: int, count: int) -> list[int]:
        tokens = [first]
        for seen in range(count):
            tokens.append(int(self.logits(tokens[-1:], seen).argmax()))
        return tokens[1:]
