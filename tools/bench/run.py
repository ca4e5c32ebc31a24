"""The benchmark itself. It runs where gpt2asm and the peers are installed."""

import argparse
import json
import platform
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median

import gpt2asm
from gpt2asm._bench import jobs, report
from gpt2asm._bench.contest import Contest, Entrant
from gpt2asm._bench.limits import Limits
from gpt2asm._bench.modes import has_amx, modes
from gpt2asm._engine import cpu
from gpt2asm._formats import read_tokens
from tools.bench import chart, llmc, worker
from tools.bench.options import PEERS, parse


def say(message: str) -> None:
    print(f"bench > {message}", file=sys.stderr, flush=True)


def cpu_name() -> str:
    if sys.platform == "darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())


def hold_contest(options: argparse.Namespace, model: gpt2asm.Model, ids: list[int], threads: int) -> Contest:
    starts = [(m.engine, m.precision, partial(worker.start_ours, m, options.model, threads)) for m in modes()]
    for peer in options.peers:
        name, precisions, _ = PEERS[peer]
        starts += [(name, p, partial(worker.start_peer, peer, options.model, p, threads)) for p in precisions]
    windows = jobs.windows(ids, options.windows, model.config)
    contest, greedy = Contest(model.config, threads, []), jobs.Ours(model).generate(ids[0], 8)

    with ExitStack() as stack:
        reference = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpt2asm-")), "fp32.npy")
        for engine, precision, start in starts:
            say(f"Starting {engine} {precision} on {threads} of the cores")
            ask = stack.enter_context(closing(worker.Worker(start))).ask
            entrant = Entrant(engine, precision, partial(_time, ask, ids))
            if reference.exists():
                entrant.accuracy = ask(worker.accuracy, windows, reference)
            else:
                ask(worker.save_logits, windows, reference)
            if ask(worker.generate, ids[0], len(greedy)) != greedy and precision == "fp32":
                raise SystemExit(f"{entrant.name} generates other tokens, so it is not doing the same work")
            for job in jobs.jobs(model.config)[1:-1]:  # the other sizes have been warmed up by now
                entrant.time(job)
            contest.entrants.append(entrant)
        limits = Limits(
            model._engine().backend, threads, 4 * jobs.matrix_weights(model.config), amx=has_amx()
        )
        stack.callback(limits.close)
        for number in range(options.rounds):
            say(f"Round {number + 1} of {options.rounds}")
            contest.run_round(limits)
    return contest


def _time(ask: worker.Ask, ids: list[int], job: jobs.Job) -> float:
    seconds: float = ask(worker.time, job, ids)
    return seconds


def ratios(contest: Contest) -> str:
    """How many times as fast as the fastest peer of its precision each of our modes is."""
    work = jobs.jobs(contest.config)
    rows = [["Against the fastest peer", *(job.name for job in work)]]
    for ours in (entrant for entrant in contest.entrants if entrant.engine == "gpt2asm"):
        if peers := [
            e for e in contest.entrants if e.precision == ours.precision and "gpt2asm" not in e.engine
        ]:
            bests = [min((median(peer.seconds[job]), peer.engine) for peer in peers) for job in work]
            cells = [
                f"{best / median(ours.seconds[job]):.2f}x {name}"
                for job, (best, name) in zip(work, bests, strict=True)
            ]
            rows.append([ours.precision, *cells])
    return report.markdown(rows) if rows[1:] else ""


def main() -> None:
    options = parse(sys.argv[1:])
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no stopped worker is left behind
    model = gpt2asm.load(options.model, precision="fp32")
    count = max(model.config.context_length, options.windows * jobs.WINDOW + 1)
    ids = read_tokens(options.tokens)[:count].tolist() if options.tokens else jobs.sample_ids(model, count)
    if len(ids) < count:
        raise SystemExit(
            f"{options.tokens or 'the built-in text'} has {len(ids):,} tokens: expected {count:,}"
        )

    title = f"{options.model} on {cpu_name()} ({model.backend}), run natively"
    counts = options.threads or sorted({1, cpu.default_threads()})
    contests = [hold_contest(options, model, ids, threads) for threads in counts]
    parts = [
        title,
        *(part for each in contests for part in (report.table(each), ratios(each))),
        report.LEGEND,
    ]
    if options.llmc:
        say("Comparing with llm.c")
        parts += [
            llmc.compare(options.llmc, options.model, ids, options.windows, threads) for threads in counts
        ]
    text = "\n\n".join(filter(None, parts)) + "\n"
    print(text, end="")

    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "results.md").write_text(text, encoding="utf-8")
    (options.out / "results.json").write_text(
        json.dumps({"title": title, "runs": list(map(report.data, contests))})
    )
    chart.draw(contests[-1], title, options.out / "chart.svg")
    say(f"Wrote results.md, results.json and chart.svg in {options.out}")


if __name__ == "__main__":
    main()
