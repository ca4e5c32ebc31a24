"""CTranslate2, from its own converter."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

os.environ.setdefault("CT2_USE_EXPERIMENTAL_PACKED_GEMM", "1")  # its guide's advice for one core

import ctranslate2
import numpy as np


class Peer:
    def __init__(self, model: str, precision: str, threads: int) -> None:
        kind = {"fp32": "float32", "int8": "int8"}[precision]
        with tempfile.TemporaryDirectory() as folder:
            ctranslate2.converters.TransformersConverter(model).convert(folder, force=True)
            self._spellings = json.loads(Path(folder, "vocabulary.json").read_bytes())
            self._generator = ctranslate2.Generator(folder, compute_type=kind, intra_threads=threads)

    def logits(self, ids: list[int]) -> Any:
        return np.asarray(self._generator.forward_batch([ids]))[0]

    def generate(self, first: int, count: int) -> list[int]:
        settings = {"max_length": count, "end_token": [], "include_prompt_in_result": False}
        tokens: list[int] = self._generator.generate_batch([[self._spellings[first]]], **settings)[
            0
        ].sequences_ids[0]
        return tokens
