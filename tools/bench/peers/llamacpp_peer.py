"""llama.cpp through its C interface, on a GGUF written from the checkpoint."""

import ctypes
import logging
import tempfile
from pathlib import Path
from typing import Any

import gguf
import llama_cpp as llama
import numpy as np

from gpt2asm._base.weights import Floats, Linear, Norm, Weights
from gpt2asm._formats import open_checkpoint
from gpt2asm._host.memory import round_up
from tools.bench.peers import Stepper


def _write(weights: Weights, kind: Any, width: int, path: Path) -> None:
    config, writer = weights.config, gguf.GGUFWriter(path, "gpt2")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(width)
    writer.add_context_length(config.context_length)
    writer.add_block_count(config.n_layer)
    writer.add_head_count(config.n_head)
    writer.add_embedding_length(config.n_embd)
    writer.add_feed_forward_length(config.n_inner)
    writer.add_layer_norm_eps(config.layer_norm_epsilon)

    def matrix(name: str, rows: Floats) -> None:
        writer.add_tensor(f"{name}.weight", gguf.quantize(np.ascontiguousarray(rows), kind), raw_dtype=kind)

    def layer(name: str, source: Linear | Norm) -> None:
        if isinstance(source, Linear):
            matrix(name, source.weight.T)
        else:
            writer.add_tensor(f"{name}.weight", source.gain)
        writer.add_tensor(f"{name}.bias", source.bias)

    padding = ((0, width - config.vocab_size), (0, 0))
    matrix("token_embd", np.pad(weights.wte, padding))
    if weights.head is not weights.wte:
        matrix("output", np.pad(weights.head, padding))
    writer.add_tensor("position_embd.weight", weights.wpe)
    for i, block in enumerate(weights.blocks):
        layer(f"blk.{i}.attn_norm", block.ln1)
        layer(f"blk.{i}.attn_qkv", block.qkv)
        layer(f"blk.{i}.attn_output", block.attproj)
        layer(f"blk.{i}.ffn_norm", block.ln2)
        layer(f"blk.{i}.ffn_up", block.fc)
        layer(f"blk.{i}.ffn_down", block.fcproj)
    layer("output_norm", weights.lnf)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Peer(Stepper):
    def __init__(self, model: str, mode: str, threads: int) -> None:
        weights = open_checkpoint(model).read()
        self._vocabulary = weights.config.vocab_size
        self._width = round_up(self._vocabulary, 16)  # or the head misses its fast matmul in F32 and F16
        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        llama.llama_backend_init()
        loading = llama.llama_model_default_params()
        loading.n_gpu_layers, loading.load_mode = 0, llama.LLAMA_LOAD_MODE_NONE
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "gpt2.gguf")
            _write(weights, gguf.GGMLQuantizationType[mode], self._width, path)
            self._model = llama.llama_model_load_from_file(bytes(path), loading)

        settings = llama.llama_context_default_params()
        settings.n_ctx = settings.n_batch = weights.config.context_length
        settings.n_ubatch = 256  # on Zen 3, a little faster than 128 or 512
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
        settings.offload_kqv = settings.op_offload = False  # a Mac would use its GPU
        self._context = self._model and llama.llama_init_from_model(self._model, settings)
        if not self._context:
            raise RuntimeError("it refused the model")
        self._batch = llama.llama_batch_ext_init(self._context)

    def logits(self, ids: list[int], seen: int = 0) -> Any:
        if not seen:
            llama.llama_memory_clear(llama.llama_get_memory(self._context), False)
        llama.llama_batch_ext_clear(self._batch)
        for row, token in enumerate(ids):
            llama.llama_batch_ext_add_token(self._batch, 0, token)
            llama.llama_batch_ext_set_pos(self._batch, row, ctypes.byref(llama.llama_pos(seen + row)))
            llama.llama_batch_ext_set_output_logits(self._batch, row, True)
        if status := llama.llama_process(self._context, llama.LLAMA_PROCESS_TYPE_DECODE, self._batch):
            raise RuntimeError(f"llama_process returned {status}")
        theirs = np.ctypeslib.as_array(llama.llama_get_logits(self._context), (len(ids), self._width))
        return theirs[:, : self._vocabulary]
