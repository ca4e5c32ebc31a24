"""The benchmark's arithmetic and its output. No test asserts a speed."""

import json
from types import SimpleNamespace

import pytest

import gpt2asm
from gpt2asm._bench import jobs, limits, report
from gpt2asm._bench.contest import Contest, Entrant
from gpt2asm._cli import main
from gpt2asm._engine import choose_backend
from gpt2asm._engine.recycler import Recycler

GPT2 = gpt2asm.Config(50257, 1024, 12, 12, 768, 3072, 50256)


@pytest.mark.portable
def test_the_work_of_gpt2():
    assert jobs.matrix_weights(GPT2) == 12 * 12 * 768**2 + 50257 * 768
    visible_keys = sum(range(1, 65))
    assert jobs.Job(64).operations(GPT2) == 2 * (64 * 123_532_032 + 12 * 2 * 768 * visible_keys)


@pytest.mark.portable
def test_entrants_take_turns_and_are_set_against_the_limits():
    turns = []
    entrants = [
        Entrant(name, precision, lambda job, name=name: turns.append(name) or job.tokens / 100)
        for name, precision in (("a", "fp32"), ("b", "int8"))
    ]
    machine = SimpleNamespace(
        peaks=lambda: {"fp32": 1e11}, bandwidth=lambda size, streams: 1e11 - abs(streams - 3) * 1e10
    )
    contest = Contest(GPT2, 1, entrants)
    contest.run_round(machine)
    assert turns == ["a", "b"] * 7
    rows = [[cell.strip() for cell in line.split("|")] for line in report.table(contest).splitlines()]
    assert rows[2][1:5] == ["a fp32", "640 ±0% [25%]", "10,240 ±0% [27%]", "100 ±0% [49%]"]
    assert rows[3][4] == "100 ±0% [12%]"


@pytest.mark.parametrize("streams", [1, 3, 8])
def test_the_limits_run(backend, streams, monkeypatch):
    monkeypatch.setattr(limits, "_TURNS", 100)
    machine = limits.Limits(choose_backend(backend), 2, 100_000)
    assert machine.peaks()["fp32"] > 0
    assert machine.bandwidth(100_000, streams) > 0
    machine.close()


@pytest.mark.portable
def test_the_command_covers_each_precision(checkpoint, capsys, monkeypatch):
    monkeypatch.setattr(limits, "_TURNS", 100)
    assert main(["bench", "-m", str(checkpoint), "--rounds", "1", "--json"]) == 0
    fp32, fp16, int8, *_ = json.loads(capsys.readouterr().out)["entrants"]
    assert [each["precision"] for each in (fp32, fp16, int8)] == ["fp32", "fp16", "int8"]
    assert 0 < fp16["accuracy"]["kl"] < int8["accuracy"]["kl"]
    assert {name: len(job["seconds"]) for name, job in int8["jobs"].items()} == {
        "64-token pass": 3,
        "generation": 3,
    }

    assert main(["bench", "-m", str(checkpoint), "--rounds", "1", "--precision", "int8"]) == 0
    assert [line.split()[2] for line in capsys.readouterr().out.splitlines()[2:4]] == ["fp32", "int8"]


@pytest.mark.portable
def test_a_result_is_reused_only_when_no_view_of_it_is_left():
    recycler = Recycler()
    view = recycler.empty(1024, 1024)[:, ::2]
    view[...] = 1
    address = view.ctypes.data
    other = recycler.empty(1024, 1024)
    other[...] = 2
    assert (view == 1).all()
    del view
    again = recycler.empty(512, 2048)
    assert again.ctypes.data == address
    del again
    assert recycler.empty(1000, 1049).shape == (1000, 1049)  # too large for the spare block
