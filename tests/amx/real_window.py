"""Check AMX on 64 tokens of the real GPT-2 124M. Under qemu that takes minutes, so no test run includes it.

python -m amx.real_window FILE prepare                  natively: saves the references, and packs the weights
python -m amx.real_window FILE amx | amx16 | mix25      on a Mac, or on arm64 Linux with the model

Both need tests/ on PYTHONPATH, and the same GPT2A_CACHE. The model needs GPT2A_TEST_NATIVE.
"""

import argparse
import os
from contextlib import closing
from pathlib import Path

import numpy as np

import gpt2asm
from gpt2asm._bench.accuracy import compare
from gpt2asm._engine import Engine, Piece, Runtime, available_backends
from gpt2asm._engine.backends import amx_backend
from gpt2asm._formats import open_checkpoint, read_tokens
from gpt2asm._prepare.packing import packed_model
from kernels.compare import same_bits

from . import model, unit

TOKENS, THREADS, MOST_KL = 64, 2, 1e-4
PASSES = {"amx": ("amx", 0, "fp32"), "amx16": ("amx16", 0, "fp16"), "mix25": ("amx16", 25, "fp32")}


def packed(precision, mix):
    return packed_model(open_checkpoint("gpt2"), precision, amx_backend(mix), THREADS, None)


def prepare(path):
    ids = read_tokens(Path(os.environ["GPT2A_TEST_DATA"], "llmc/tiny_shakespeare_val.bin"))[:TOKENS]
    wide = next(row.name for row in available_backends() if row.schemes["fp16"].arithmetic == "f16")
    arrays = {"ids": ids}
    for precision in "fp32", "fp16":
        with gpt2asm.load("gpt2", precision=precision, backend=wide) as loaded:
            arrays[precision] = loaded.logits(ids)
    with path.open("wb") as file:
        np.savez(file, **arrays)
    for precision, mix, _ in PASSES.values():
        packed(precision, mix)


def check(path, name):
    precision, mix, reference = PASSES[name]
    with np.load(path) as arrays:
        ids, wanted = arrays["ids"].tolist(), arrays[reference]
    with unit.available(), closing(Runtime(unit.backend(mix), THREADS)) as runtime:
        found = Engine(packed(precision, mix), runtime).logits([Piece(ids)], range(TOKENS))
    if not model.ON_A_MAC:
        print(model.take_counts())
    if mix:
        kl = compare([(wanted, found)]).kl
        print(f"{name}: KL {kl:.2e} from {reference}")
        assert 0 < kl <= MOST_KL
    else:
        same_bits(found, wanted, name)
        print(f"{name}: the same bits as {reference}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("action", choices=["prepare", *PASSES])
    arguments = parser.parse_args()
    if arguments.action == "prepare":
        prepare(arguments.file)
    else:
        check(arguments.file, arguments.action)
