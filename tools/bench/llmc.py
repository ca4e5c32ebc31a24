"""The comparison with a build of llm.c that the user supplies, as a shared library."""

import ctypes
import os
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from gpt2asm import Error
from gpt2asm._base.weights import Floats
from gpt2asm._bench import jobs, report
from gpt2asm._bench.contest import by_turn, spread
from gpt2asm._bench.modes import modes
from gpt2asm._bench.runner import Runner, Sampler, Texts
from gpt2asm._formats import convert, open_checkpoint
from tools.bench import worker

ROUNDS = 9
PARAMETERS, ACTIVATIONS, LOGITS = 16, 23, 20  # the model's tensors, and the logits' place among them


class GPT2(ctypes.Structure):
    """The start of llm.c's model, with room for the rest."""

    _fields_ = (
        ("config", ctypes.c_int * 6),  # positions, ids, padded ids, layers, heads, channels
        ("parameters", ctypes.c_void_p * (2 * PARAMETERS + 2)),  # pointers, sizes, their memory and count
        ("training", ctypes.c_void_p * (PARAMETERS + 3)),  # gradients, their memory, and AdamW's two
        ("activations", ctypes.POINTER(ctypes.c_float) * ACTIVATIONS),
        ("rest", ctypes.c_byte * 4096),
    )


class LlmC:
    """llm.c sizes its buffers at the first pass, and has no KV cache, so it is timed on short passes only."""

    def __init__(self, library: Path, checkpoint: Path, threads: int) -> None:
        os.environ.update(OMP_WAIT_POLICY="passive", OMP_NUM_THREADS=str(threads))
        self._library, self._model = ctypes.CDLL(str(library.resolve())), GPT2()
        self._library.gpt2_build_from_checkpoint(ctypes.byref(self._model), bytes(checkpoint))

    def logits(self, ids: list[int]) -> Floats:
        size, (_, vocabulary, padded, *_) = ctypes.c_size_t, self._model.config
        tokens = (ctypes.c_int * len(ids))(*ids)
        self._library.gpt2_forward(ctypes.byref(self._model), tokens, None, size(1), size(len(ids)))
        return np.ctypeslib.as_array(self._model.activations[LOGITS], (len(ids), padded))[:, :vocabulary]

    def generate(self, prompts: Texts, count: int, sampler: Sampler) -> Texts:
        raise NotImplementedError

    def score(self, texts: Texts) -> list[Floats]:
        raise NotImplementedError


def check(library: Path) -> None:
    """Refuse a wrong library before the benchmark, not after it."""
    try:
        for name in ("gpt2_build_from_checkpoint", "gpt2_forward"):
            getattr(ctypes.CDLL(str(library.resolve())), name)
    except (AttributeError, OSError) as error:
        raise Error(f"--llmc: {error}") from None


def _probabilities(logits: Floats) -> Any:
    weights = np.exp(logits.astype(np.float64) - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def differences(
    runner: Runner, windows: list[list[int]], targets: list[list[int]], reference: Path
) -> list[str]:
    """The change in loss, the positions with another top token, and the mean and largest total variation."""
    changes, others, variations = [], [], []
    for theirs, window, wanted in zip(np.load(reference, mmap_mode="r"), windows, targets, strict=True):
        p, q = _probabilities(theirs), _probabilities(runner.logits(window))
        rows = np.arange(len(wanted))
        changes.append(np.log(p[rows, wanted] / q[rows, wanted]))
        others.append(p.argmax(axis=1) != q.argmax(axis=1))
        variations.append(np.abs(p - q).sum(axis=1) / 2)
    top = f"{np.sum(others)} of {np.size(others):,}"
    return [f"{np.mean(changes):+.1e}", top, f"{np.mean(variations):.1e}", f"{np.max(variations):.1e}"]


def compare(library: Path, model: str, ids: list[int], count: int, threads: int) -> str:
    """A table of each mode's speed and results beside llm.c's."""
    config = open_checkpoint(model).config
    windows, targets = jobs.windows(ids, count, config), jobs.windows(ids[1:], count, config)
    job = jobs.basic_jobs(config.context_length)[0]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpt2asm-")))
        convert(model, folder / "model.bin")
        starts: dict[str, worker.Start] = {"llm.c": partial(LlmC, library, folder / "model.bin", threads)}
        starts |= {
            f"{m.engine} {m.precision}": partial(worker.start_ours, m, model, threads) for m in modes()
        }
        workers = [stack.enter_context(closing(worker.Worker(*each))) for each in starts.items()]
        workers[0].ask(worker.save_logits, windows, folder / "llmc.npy")
        found = [each.ask(differences, windows, targets, folder / "llmc.npy") for each in workers[1:]]
        turns = [[each.time(job, turn, ids) for each in workers] for turn in range(ROUNDS)]
    theirs, *ours = zip(*turns, strict=True)
    title = f"Against llm.c, {report.threads(threads)}"
    rows = [[title, job.name, "loss change", "top token differs", "total variation, mean", "largest"]]
    for name, seconds, cells in zip(list(starts)[1:], ours, found, strict=True):
        ratios = by_turn(theirs, seconds)
        rows.append([name, f"{median(ratios):.2f}x ±{spread(ratios):.0%}", *cells])
    return report.markdown(rows)
