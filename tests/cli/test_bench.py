"""The benchmark's arithmetic and its output. No test asserts a speed."""

import itertools
import json
import os
import signal
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest

import gpt2asm
from gpt2asm._bench import gauge, jobs, report
from gpt2asm._bench.contest import Contest, Entrant, spread
from gpt2asm._cli import main
from gpt2asm._engine.recycler import Recycler
from tools.bench import options, ratios, worker

GPT2 = gpt2asm.Config(50257, 1024, 12, 12, 768, 3072, 50256)


@pytest.mark.portable
def test_the_work_of_gpt2():
    assert jobs.matrix_weights(GPT2) == 12 * 12 * 768**2 + 50257 * 768
    visible_keys = sum(range(1, 65))
    assert jobs.Job(64).operations(GPT2) == 2 * (64 * 123_532_032 + 12 * 2 * 768 * visible_keys)


def cells(table):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


def machine(speeds):
    """Limits that are those fractions of 1e11, one after another, and that read best in three streams."""
    return SimpleNamespace(
        peaks=lambda: {"fp32": 1e11 * next(speeds)},
        bandwidths=lambda size: {n: (1e11 - abs(n - 3) * 1e10) * next(speeds) for n in gauge.STREAMS},
    )


@pytest.mark.portable
def test_entrants_take_turns_and_are_set_against_the_limits():
    turns = []
    entrants = [
        Entrant(name, precision, lambda job, name=name: turns.append(name) or job.tokens / 100)
        for name, precision in (("a", "fp32"), ("b", "int8"), ("c", "fp32"))
    ]
    contest = Contest(GPT2, 1, entrants)
    for job in contest.turns(2):
        contest.take_turn(job, machine(itertools.repeat(1)))
    assert "".join(turns) == "acb" * 6 + "abc" + "acb" * 8  # the first long pass is not timed
    assert list(map(len, entrants[0].seconds.values())) == [6, 2, 6]
    rows = cells(report.table(contest))
    assert rows[0][:4] == ["a fp32", "640 ±0% [25%]", "10,240 ±0% [27%]", "100 ±0% [49%]"]
    assert rows[1][3] == "100 ±0% [12%]"
    assert report.data(contest)["peak_flops"] == {"fp32": [1e11] * 8}


@pytest.mark.portable
def test_a_share_is_of_the_limit_in_the_same_turn():
    job, speeds, shares = jobs.Job(64), [1, 0.5, 0.25], [0.2, 0.8, 0.8]
    seconds = (job.operations(GPT2) / (1e11 * a * b) for a, b in zip(speeds, shares, strict=True))
    entrant = Entrant("a", "fp32", lambda _: next(seconds))
    contest, drifting = (
        Contest(GPT2, 1, [entrant]),
        machine(speed for speed in speeds for _ in ("warm-up", "timed")),
    )
    for _ in speeds:
        contest.take_turn(job, drifting)
    assert contest.share(entrant, job) == pytest.approx(0.8)  # the medians' ratio is 0.4


@pytest.mark.portable
def test_one_outlier_does_not_swamp_the_spread():
    assert spread([1000, 98, 102, 100, 96]) == pytest.approx(0.02)
    assert spread([7]) == 0


@pytest.mark.portable
@pytest.mark.parametrize(
    ("job", "calls"),
    [
        (jobs.Job(64), [("pass", 64), ("pass", 64)]),
        (jobs.Job(1024), [("generate", 4), ("pass", 1024)]),
        (jobs.Job(32, generates=True), [("generate", 4), ("generate", 32)]),
    ],
)
def test_a_turn_starts_with_an_untimed_warm_up(job, calls, monkeypatch):
    made = []
    runner = SimpleNamespace(
        logits=lambda ids: made.append(("pass", len(ids))),
        generate=lambda first, count: made.append(("generate", count)),
    )
    monkeypatch.setattr(jobs, "time", SimpleNamespace(perf_counter=lambda: sum(size for _, size in made)))
    assert job.time(runner, range(1024)) == job.tokens
    assert made == calls


@pytest.mark.portable
def test_ratios_are_by_turn_and_against_the_fastest_peer_of_a_precision():
    def entrant(engine, precision, seconds, label=""):
        return Entrant(engine, precision, None, label=label, seconds=dict.fromkeys(jobs.jobs(GPT2), seconds))

    ours = [entrant("gpt2asm", precision, [1, 2, 4]) for precision in ("fp32", "fp16", "int8")]
    peers = [
        entrant("A", "fp32", [2, 4, 8]),
        entrant("B", "fp32", [1.5, 9, 6]),  # its median is the greater, but it wins two turns of three
        entrant("A", "int8", [0.5, 1, 2]),
        entrant("A", "int8", [4, 8, 16], "slow"),  # it must not hide the same engine's faster mode
        entrant("llama.cpp", "fp16", [5, 10, 20], "F16"),
        entrant("llama.cpp", "int8", [3, 6, 12], "Q8_0"),
    ]
    assert [row[:2] for row in cells(ratios.table(Contest(GPT2, 1, ours + peers)))] == [
        ["fp32", "1.50x ±50% B"],
        ["fp16", "5.00x ±0% llama.cpp"],
        ["int8", "0.50x ±0% A"],
        ["int8, against llama.cpp Q8_0", "3.00x ±0% llama.cpp"],
    ]
    assert cells(ratios.table(Contest(GPT2, 1, ours + peers[-1:])))[0][:2] == ["int8", "3.00x ±0% llama.cpp"]
    assert ratios.table(Contest(GPT2, 1, ours)) == ""


@pytest.mark.portable
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--rounds 0", "--rounds: expected 1 or more, got 0"),
        ("--windows -1", "--windows: expected 1 or more, got -1"),
        ("--threads 2 0", "--threads: expected 1 or more, got 0"),
        ("--llmc absent.so", "--llmc: absent.so is not a file"),
        ("--tokens absent.bin", "--tokens: absent.bin is not a file"),
    ],
)
def test_bad_options_are_refused_before_anything_is_built(arguments, message):
    with pytest.raises(SystemExit, match=message):
        options.parse(arguments.split())


@pytest.mark.portable
@pytest.mark.parametrize(
    ("start", "message"),
    [
        (partial(int, "x"), "Peer failed with ValueError: invalid literal"),
        (partial(os._exit, 3), "Peer ended with status 3"),
        (partial(signal.raise_signal, signal.SIGKILL), "Peer ended with SIGKILL"),
    ],
)
def test_a_peer_that_dies_is_named(start, message):
    with closing(worker.Worker("Peer", start)) as peer, pytest.raises(gpt2asm.Error, match=message):
        peer.ask(len)


def test_the_limits_count_all_their_work(backend, monkeypatch):
    monkeypatch.setattr(gauge, "_TURNS", 100)
    monkeypatch.setattr(gauge, "time", SimpleNamespace(perf_counter=itertools.count().__next__))
    size = 32 * 128 * 24
    with closing(gauge.Gauge(backend, 2, size)) as measured:
        assert measured.peaks() == {"fp32": 2 * 100 * 384}
        rates = measured.bandwidths(size)
    assert list(rates) == [1, 2, 3, 4, 5, 6, 7, 8]
    assert rates[1] == rates[3] == rates[8] == 2 * size


@pytest.mark.portable
def test_the_command_covers_each_precision(checkpoint, capsys, monkeypatch):
    monkeypatch.setattr(gauge, "_TURNS", 100)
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
