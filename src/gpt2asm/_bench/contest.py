"""Takes the measurements in turns, so that a change in the machine's speed touches every engine alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from gpt2asm._base.weights import Config
from gpt2asm._bench.accuracy import Accuracy
from gpt2asm._bench.gauge import STREAMS, Gauge
from gpt2asm._bench.jobs import Job, jobs, matrix_weights
from gpt2asm._engine.recipe import PRECISIONS

_SHORT_TURNS = 3  # of each short job in a round, since their times vary more


@dataclass
class Entrant:
    """One engine in one precision."""

    engine: str
    precision: str
    time: Callable[[Job], float]
    accuracy: Accuracy | None = None  # against our fp32
    label: str = ""  # the engine's own name for the precision
    seconds: dict[Job, list[float]] = field(default_factory=lambda: defaultdict(list))

    @property
    def name(self) -> str:
        return f"{self.engine} {self.label or self.precision}"

    @property
    def ours(self) -> bool:
        return self.engine.startswith("gpt2asm")


@dataclass
class Contest:
    """Entrants that have one number of threads. Each list of measurements has one for each turn."""

    config: Config
    threads: int
    entrants: list[Entrant]
    peaks: dict[Job, dict[str, list[float]]] = field(default_factory=dict)
    reads: dict[tuple[int, int], list[float]] = field(default_factory=lambda: defaultdict(list))

    def weight_bytes(self, entrant: Entrant) -> int:
        """What generating a token has to read."""
        return matrix_weights(self.config) * PRECISIONS[entrant.precision].weight_bytes

    def groups(self) -> dict[int, list[Entrant]]:
        """The entrants that are compared with each other, by the bytes of their weights, most first."""
        sizes = sorted(set(map(self.weight_bytes, self.entrants)), reverse=True)
        return {size: [each for each in self.entrants if self.weight_bytes(each) == size] for size in sizes}

    def turns(self, rounds: int) -> list[Job]:
        """A job's turns come together, so that no engine resizes its buffers between them."""
        return [job for job in jobs(self.config) for _ in range(rounds * (1 if job.long else _SHORT_TURNS))]

    def take_turn(self, job: Job, gauge: Gauge) -> None:
        """Time each entrant once, next to those that it is compared with and to its limit."""
        if job.long and job not in self.peaks:  # no short warm-up makes an engine allocate all that it needs
            for entrant in self.entrants:
                entrant.time(job)
        if not job.generates:
            gauge.peaks()  # the warm-up that a pass has
            for name, peak in gauge.peaks().items():
                self.peaks.setdefault(job, {}).setdefault(name, []).append(peak)
        for size, group in self.groups().items():
            if job.generates:
                for streams, rate in gauge.bandwidths(size).items():
                    self.reads[size, streams].append(rate)
            for entrant in group:
                entrant.seconds[job].append(entrant.time(job))

    def all_peaks(self) -> dict[str, list[float]]:
        """Each kind of peak, from the turns of every pass."""
        passes = list(self.peaks.values())
        return {name: [peak for each in passes for peak in each[name]] for name in passes[0]}

    def bandwidth(self, size: int) -> list[float]:
        """With the number of streams whose median is best. Each turn's own best would be partly luck."""
        return max((self.reads[size, streams] for streams in STREAMS), key=median)

    def share(self, entrant: Entrant, job: Job) -> float:
        """A pass's share of the fp32 peak, or generation's of the bandwidth: the median over the turns."""
        if job.generates:
            size = self.weight_bytes(entrant)
            work, limit = job.tokens * size, self.bandwidth(size)
        else:
            work, limit = job.operations(self.config), self.peaks[job]["fp32"]
        return median(by_turn([work / seconds for seconds in entrant.seconds[job]], limit))


def by_turn(numerators: Sequence[float], denominators: Sequence[float]) -> list[float]:
    """Each turn's ratio, from which the machine's drift cancels."""
    return [above / below for above, below in zip(numerators, denominators, strict=True)]


def spread(values: Sequence[float]) -> float:
    """Half the interquartile range, as a fraction of the median."""
    low, middle, high = np.percentile(values, [25, 50, 75])
    return float((high - low) / 2 / middle)
