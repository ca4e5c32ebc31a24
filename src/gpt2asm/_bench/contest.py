"""Takes the measurements in turns, so that a change in the machine's speed touches every engine alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median

from gpt2asm._accuracy import Accuracy
from gpt2asm._bench.jobs import WEIGHT_BYTES, Job, jobs, matrix_weights
from gpt2asm._bench.limits import Limits
from gpt2asm._weights import Config

_STREAMS = range(1, 9)
_SHORT_TURNS = 3  # of each short job in a round, since their times vary more


@dataclass
class Entrant:
    """One engine in one precision."""

    engine: str
    precision: str
    time: Callable[[Job], float]
    accuracy: Accuracy | None = None  # against our fp32
    seconds: dict[Job, list[float]] = field(default_factory=lambda: defaultdict(list))

    @property
    def name(self) -> str:
        return f"{self.engine} {self.precision}"


@dataclass
class Contest:
    """Entrants that have one number of threads."""

    config: Config
    threads: int
    entrants: list[Entrant]
    peaks: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    reads: dict[tuple[int, int], list[float]] = field(default_factory=lambda: defaultdict(list))

    def weight_bytes(self, entrant: Entrant) -> int:
        """What generating a token has to read."""
        return matrix_weights(self.config) * WEIGHT_BYTES[entrant.precision]

    def run_round(self, limits: Limits) -> None:
        """Give each entrant its turns at each job, and the limits theirs."""
        for job in jobs(self.config):
            for _ in range(1 if job.tokens > 256 else _SHORT_TURNS):
                self._measure_limits(limits, job)
                for entrant in self.entrants:
                    entrant.seconds[job].append(entrant.time(job))

    def bandwidth(self, size: int) -> float:
        """The median of the best number of streams."""
        return max(median(self.reads[size, streams]) for streams in _STREAMS)

    def share(self, entrant: Entrant, job: Job) -> float:
        """A pass's share of the fp32 peak, or generation's of the bandwidth."""
        seconds = median(entrant.seconds[job])
        if job.generates:
            size = self.weight_bytes(entrant)
            return job.tokens * size / seconds / self.bandwidth(size)
        return job.operations(self.config) / seconds / median(self.peaks["fp32"])

    def _measure_limits(self, limits: Limits, job: Job) -> None:
        if job.generates:
            for size in sorted(set(map(self.weight_bytes, self.entrants))):
                for streams in _STREAMS:
                    self.reads[size, streams].append(limits.bandwidth(size, streams))
        else:
            for name, peak in limits.peaks().items():
                self.peaks[name].append(peak)


def spread(values: Sequence[float]) -> float:
    """Half the range, as a fraction of the median."""
    return (max(values) - min(values)) / 2 / median(values)
