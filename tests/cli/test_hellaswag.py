"""`gpt2asm eval` on llm.c's HellaSwag files."""

import json
import random

import numpy as np
import pytest

from gpt2asm._cli import main
from support import reference, tiny

pytestmark = pytest.mark.portable

SMALL = [([1, 2], [[3], [4, 5], [6], [7]], 1)] * 2


def file_bytes(examples):
    records = []
    for index, (context, endings, label) in enumerate(examples):
        runs = [value for run in (context, *endings) for value in (len(run), *run)]
        records.append(
            np.array([65535, 2 * (5 + len(runs)), index, label, len(endings), *runs], "<u2").tobytes()
        )
    return tiny.llmc_header(20240522, 1, len(records), max(map(len, records), default=0)) + b"".join(records)


@pytest.fixture
def evaluate(checkpoint, tmp_path, capsys):
    def run(data, *options):
        (tmp_path / "val.bin").write_bytes(data)
        return main(
            ["eval", str(tmp_path / "val.bin"), "-m", str(checkpoint), *options]
        ), *capsys.readouterr()

    return run


def test_the_answer_is_the_ending_with_the_lowest_mean_loss(evaluate, weights):
    draw, examples, right_losses, by_sum = random.Random(0), [], [], 0
    for index in range(12):
        context, *endings = (draw.choices(range(300), k=draw.randint(1, 20)) for _ in range(5))
        losses = [-reference.logprobs(weights, context + ending)[-len(ending) :] for ending in endings]
        label = (np.argmin([loss.mean() for loss in losses]) + (index >= 9)) % 4
        by_sum += np.argmin([loss.sum() for loss in losses]) == label
        examples.append((context, endings, label))
        right_losses.append(losses[label].mean())
    assert by_sum != 9
    result = json.loads(evaluate(file_bytes(examples), "--json")[1])
    assert (result["accuracy"], result["correct"], result["samples"]) == (0.75, 9, 12)
    assert result["loss"] == pytest.approx(np.mean(right_losses), abs=1e-4)
    assert evaluate(file_bytes(examples), "--samples=10")[:2] == (0, "accuracy 0.9000, 9 of 10 examples\n")


def test_a_tie_goes_to_the_first_ending(evaluate):
    assert "1 of 1" in evaluate(file_bytes([([1], [[2]] * 4, 0)]))[1]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (file_bytes([]), [], "expected one or more examples"),
        (file_bytes(SMALL) + b"\0", [], "too long"),
        (file_bytes([([1], [[2], [3]], 2)]), [], "damaged at example 1"),
        (file_bytes([([1], [[2], []], 0)]), [], "damaged at example 1"),
        (file_bytes([([1], [[2], [300]], 0)]), [], "token id 300 is out of range"),
        (file_bytes(SMALL), ["--samples=3"], "has 2 examples"),
        (file_bytes(SMALL), ["--length=8"], "only for token files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line(evaluate, data, options, message):
    status, out, err = evaluate(data, *options)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_every_truncation_is_refused(evaluate):
    data = file_bytes(SMALL)
    for size in range(1023, len(data)):
        assert "truncated" in evaluate(data[:size])[2]
