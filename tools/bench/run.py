"""The benchmark itself. It runs where gpt2asm and the peers are installed."""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import gpt2asm
from gpt2asm._bench import jobs, report
from gpt2asm._bench.accuracy import Accuracy
from gpt2asm._bench.contest import Contest, Entrant
from gpt2asm._bench.gauge import Gauge
from gpt2asm._bench.modes import has_amx, modes
from gpt2asm._formats import read_tokens
from gpt2asm._host import cpu
from tools.bench import chart, llmc, ratios, worker
from tools.bench.options import PEERS, parse


def say(message: str) -> None:
    print(f"bench > {message}", file=sys.stderr, flush=True)


def cpu_name() -> str:
    if sys.platform == "darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    facts = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    name = facts.get("model name", platform.machine())  # a virtual machine's may leave out the generation
    return f"{name}, family {facts['cpu family']}" if "cpu family" in facts else name


def read_ids(options: argparse.Namespace, model: gpt2asm.Model) -> list[int]:
    count = max(model.config.context_length, options.windows * jobs.WINDOW + 1)
    ids = read_tokens(options.tokens)[:count].tolist() if options.tokens else jobs.sample_ids(model, count)
    source = options.tokens or "the built-in text"
    if len(ids) < count:
        raise gpt2asm.Error(f"{source} has {len(ids):,} tokens: expected {count:,}")
    if max(ids) >= model.config.vocab_size:
        raise gpt2asm.Error(f"{source} has the id {max(ids)}: expected less than {model.config.vocab_size}")
    return ids


class Benchmark:
    """What the contests share: the tokens, and each engine's accuracy, which is measured in the first."""

    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.model = options, gpt2asm.load(options.model, precision="fp32")
        self.ids = read_ids(options, self.model)
        self._greedy = jobs.Ours(self.model).generate(self.ids[0], 8)
        self._windows = jobs.windows(self.ids, options.windows, self.model.config)
        self._reference = scratch / "fp32.npy"
        worker.save_logits(jobs.Ours(self.model), self._windows, self._reference)
        self._accuracy: dict[str, Accuracy | None] = {"gpt2asm fp32": None}

    def hold_contest(self, threads: int) -> Contest:
        contest = Contest(self.model.config, threads, [])
        with ExitStack() as stack:
            for engine, precision, label, start in self._engines(threads):
                name = f"{engine} {label or precision}"
                say(f"Starting {name} on {report.threads(threads)}")
                process = stack.enter_context(closing(worker.Worker(name, start)))
                generated = process.ask(worker.generate, self.ids[0], len(self._greedy))
                if len(generated) != len(self._greedy) or (precision == "fp32" and generated != self._greedy):
                    raise gpt2asm.Error(f"{name} generates other tokens, so it is not doing the same work")
                if name not in self._accuracy:
                    self._accuracy[name] = process.ask(worker.accuracy, self._windows, self._reference)
                time = partial(process.time, ids=self.ids)
                contest.entrants.append(Entrant(engine, precision, time, self._accuracy[name], label))
            gauge = Gauge(self.model.backend, threads, max(contest.groups()), amx=has_amx())
            stack.callback(gauge.close)
            turns = contest.turns(self.options.rounds)
            for number, job in enumerate(turns, 1):
                say(f"Turn {number} of {len(turns)}: {job.name}")
                contest.take_turn(job, gauge)
        return contest

    def _engines(self, threads: int) -> Iterator[tuple[str, str, str, worker.Start]]:
        source = self.options.model
        for mode in modes():
            yield mode.engine, mode.precision, "", partial(worker.start_ours, mode, source, threads)
        for module in self.options.peers:
            peer = PEERS[module]
            for label, precision in peer.modes.items():
                yield peer.name, precision, label, partial(worker.start_peer, module, source, label, threads)


def run(options: argparse.Namespace, scratch: Path) -> None:
    """Print and write each result as soon as it is known."""
    if options.llmc:
        llmc.check(options.llmc)
    benchmark = Benchmark(options, scratch)
    options.out.mkdir(parents=True, exist_ok=True)
    title = f"{options.model} on {cpu_name()} ({benchmark.model.backend}), run natively"
    counts = options.threads or sorted({1, cpu.default_threads()})
    parts, runs = [f"{title}\n\n{report.LEGEND}"], []
    print(parts[0], flush=True)

    def publish(*tables: str) -> None:
        for table in filter(None, tables):
            print(f"\n{table}", flush=True)
            parts.append(table)
        (options.out / "results.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")

    for threads in counts:
        contest = benchmark.hold_contest(threads)
        publish(report.table(contest), ratios.table(contest))
        runs.append(report.data(contest))
        (options.out / "results.json").write_text(json.dumps({"title": title, "runs": runs}))
        for name, theme in chart.THEMES.items():
            chart.draw(contest, title, theme, options.out / f"{name}.svg")
        say(f"Wrote results.md, results.json and the charts in {options.out}")
    for threads in counts if options.llmc else []:
        say(f"Comparing with llm.c on {report.threads(threads)}")
        publish(llmc.compare(options.llmc, options.model, benchmark.ids, options.windows, threads))


def main() -> None:
    options = parse(sys.argv[1:])
    for number in (signal.SIGTERM, signal.SIGHUP):  # so that the workers and the files are cleared away
        signal.signal(number, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="gpt2asm-") as scratch:
            os.environ["TMPDIR"] = scratch  # for the workers, which are killed and so cannot tidy up
            run(options, Path(scratch))
    except (gpt2asm.Error, OSError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
