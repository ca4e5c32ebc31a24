"""The known answers are the C model's, and leave out no kernel and no tile."""

import ctypes
import json
import os
import re
from pathlib import Path

import numpy as np

from gpt2asm._check import answers, cases
from gpt2asm._check.bench import Bench
from gpt2asm._engine import library
from gpt2asm._engine.backends import BACKENDS

from .answers import expected

SOURCE = Path(__file__).parents[2] / "src/gpt2asm/_check/answers.json"


def test_the_shipped_answers_are_the_models():
    results = {repr(case): expected(case) for backend in BACKENDS for case in answers.all_cases(backend)}
    assert all(np.isfinite(array).all() for result in results.values() for array in result.values())
    wanted = {name: answers.digest(result) for name, result in results.items()}
    path = answers.PATH
    if os.environ.get("GPT2A_REWRITE_ANSWERS"):
        path = SOURCE
        path.write_text(json.dumps(wanted, indent=2) + "\n")
    assert json.loads(path.read_bytes()) == wanted


def test_every_exported_kernel_has_a_case(backend):
    symbols = re.findall(rf"gpt2asm_(\w+_{backend.suffix})\0".encode(), library.PATH.read_bytes())
    bench = Bench(backend)
    for case in answers.kernel_cases(backend):
        case.run(bench)
    assert set(bench.called) == {name.decode() for name in symbols if not name.startswith(b"tiles_")}


def test_the_cases_reach_every_tile(backend, arithmetic, monkeypatch):
    """Each tile in turn is swapped for one that computes nothing."""
    name, address = backend.tiles[arithmetic], library.address
    size = ctypes.sizeof(library.struct_type("Tiles"))
    real = np.frombuffer(ctypes.string_at(address(name), size), np.uint64)
    table = real.copy()
    monkeypatch.setattr(library, "address", lambda it: library.pointer(table) if it == name else address(it))
    matmuls = [case for case in answers.kernel_cases(backend) if isinstance(case, cases.Matmul)]
    assert not any(answers.failures(backend, matmuls))
    entries = 2 + np.flatnonzero(real[2:])  # after the two counts
    assert len(entries) > real[0]
    for entry in entries:
        table[:] = real
        table[entry] = address("ticks_per_second")
        assert any(answers.failures(backend, matmuls)), entry
