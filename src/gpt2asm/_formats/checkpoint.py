"""What every checkpoint format comes down to: a Config, and where each tensor lies in a file."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpt2asm._base.errors import FormatError
from gpt2asm._base.files import file_errors
from gpt2asm._base.limits import DIMENSIONS
from gpt2asm._base.weights import Block, Config, Floats, Linear, Norm, Weights

# By safetensors' names. NumPy has no bfloat16, so it is read as integers.
DTYPES: dict[str, np.dtype[Any]] = {"F32": np.dtype("<f4"), "F16": np.dtype("<f2"), "BF16": np.dtype("<u2")}
MOST_AXES = 64


@dataclass(frozen=True)
class Tensor:
    """An array in a file."""

    path: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements

    @classmethod
    def row_major(cls, path: Path, offset: int, dtype: str, shape: tuple[int, ...]) -> Tensor:
        """A tensor whose elements follow one another."""
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(path, offset, dtype, shape, strides)

    def transposed(self) -> Tensor:
        """The same elements, with the axes reversed."""
        return replace(self, shape=self.shape[::-1], strides=self.strides[::-1])

    def view(self, data: mmap.mmap) -> Floats:
        """The values in float32: a view of the mapped file if they are stored so, or else a copy."""
        dtype = DTYPES[self.dtype]
        strides = [stride * dtype.itemsize for stride in self.strides]
        try:
            stored: NDArray[Any] = np.ndarray(self.shape, dtype, data, self.offset, strides)
        except (TypeError, ValueError):  # NumPy checks the bounds
            raise FormatError(f"{self.path}: truncated since it was opened") from None
        if self.dtype == "BF16":
            stored = np.left_shift(stored, 16, dtype=np.uint32).view(np.float32)
        return stored.astype(np.float32, copy=False)


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose headers have been checked, and whose weights have not been read yet."""

    name: str  # for messages
    config: Config
    identity: str  # changes whenever the weights might
    files: tuple[Path, ...]
    # These are the tensors of `tensor_shapes`. The biases may be absent, and lm_head.weight may be present.
    tensors: Mapping[str, Tensor]
    find_tokenizer: Callable[[], Path | None]
    tied_head: bool = True

    @property
    def tokenizer_source(self) -> Path | None:
        """The tokenizer beside the weights. A hub model's is downloaded only when this is asked for."""
        return self.find_tokenizer()

    def read(self) -> Weights:
        """Map the weights, and check that all are finite."""
        maps = {path: map_file(path) for path in {tensor.path for tensor in self.tensors.values()}}

        def values(name: str) -> Floats:
            tensor = self.tensors[name]
            array = tensor.view(maps[tensor.path])
            if not (math.isfinite(array.min()) and math.isfinite(array.max())):
                raise FormatError(f"{self.name}: the tensor {name} holds NaN or infinity")
            return array

        def bias(name: str) -> Floats:
            if f"{name}.bias" in self.tensors:
                return values(f"{name}.bias")
            return np.zeros(self.tensors[f"{name}.weight"].shape[-1], np.float32)

        def norm(name: str) -> Norm:
            return Norm(values(f"{name}.weight"), bias(name))

        def linear(name: str) -> Linear:
            return Linear(values(f"{name}.weight"), bias(name))

        def block(name: str) -> Block:
            return Block(
                ln1=norm(f"{name}.ln_1"),
                qkv=linear(f"{name}.attn.c_attn"),
                attproj=linear(f"{name}.attn.c_proj"),
                ln2=norm(f"{name}.ln_2"),
                fc=linear(f"{name}.mlp.c_fc"),
                fcproj=linear(f"{name}.mlp.c_proj"),
            )

        wte = values("wte.weight")
        head = values("lm_head.weight") if "lm_head.weight" in self.tensors else wte
        if head is not wte and np.array_equal(head, wte):
            head = wte
        if head is not wte and self.tied_head:
            raise FormatError(f"{self.name}: tie_word_embeddings is set, but lm_head.weight differs from wte")
        blocks = tuple(block(f"h.{layer}") for layer in range(self.config.n_layer))
        return Weights(self.config, wte, values("wpe.weight"), blocks, norm("ln_f"), head)


def block_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    """One block's tensors, by Hugging Face's names and in llm.c's order. Matrices are (in, out)."""
    c, inner = config.n_embd, config.n_inner
    layers = {
        "ln_1": (c,),
        "attn.c_attn": (c, 3 * c),
        "attn.c_proj": (c, c),
        "ln_2": (c,),
        "mlp.c_fc": (c, inner),
        "mlp.c_proj": (inner, c),
    }
    shapes: dict[str, tuple[int, ...]] = {}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return shapes


def tensor_shapes(config: Config) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The name and shape of every tensor but the head, in llm.c's order."""
    yield "wte.weight", (config.vocab_size, config.n_embd)
    yield "wpe.weight", (config.context_length, config.n_embd)
    for name, shape in block_shapes(config).items():
        for layer in range(config.n_layer):
            yield f"h.{layer}.{name}", shape
    yield "ln_f.weight", (config.n_embd,)
    yield "ln_f.bias", (config.n_embd,)


def check_shape(path: Path, config: Config) -> None:
    """Refuse dimensions that describe no model, or one past the limits."""
    for name, most in DIMENSIONS.items():
        if (value := getattr(config, name)) < 1:
            raise FormatError(f"{path}: expected a positive {name}, found {value}")
        if value > most:
            raise FormatError(f"{path}: {name} is {value:,}, but the limit is {most:,}")
    if config.n_embd % config.n_head:
        raise FormatError(f"{path}: n_embd, {config.n_embd}, is not a multiple of n_head, {config.n_head}")


def map_file(path: Path) -> mmap.mmap:
    """Map a file for reading."""
    with file_errors(path), path.open("rb") as file:
        try:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except ValueError:
            raise FormatError(f"{path}: emptied since it was opened") from None
