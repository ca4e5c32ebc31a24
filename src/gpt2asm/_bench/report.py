"""A contest's results, as Markdown and as plain data."""

from __future__ import annotations

from statistics import median
from typing import Any

from gpt2asm._bench.contest import Contest, Entrant, spread
from gpt2asm._bench.jobs import Job, jobs


def _cell(contest: Contest, entrant: Entrant, job: Job) -> str:
    seconds = entrant.seconds[job]
    speed = job.tokens / median(seconds) if job.generates else 1000 * median(seconds)
    return f"{speed:,.{int(speed < 100)}f} ±{spread(seconds):.0%} [{contest.share(entrant, job):.0%}]"


def threads(count: int) -> str:
    return f"{count} thread{'s' * (count > 1)}"


def markdown(rows: list[list[str]]) -> str:
    """A table whose columns line up in a terminal too. The first row is its header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(
        "| " + " | ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) + " |"
        for row in [rows[0], rule, *rows[1:]]
    )


def table(contest: Contest) -> str:
    """Each entrant's speed and accuracy, and the machine's limits."""
    work = jobs(contest.config)
    headings = [f"{job.name}, {'tokens/s' if job.generates else 'ms'}" for job in work]
    rows = [[threads(contest.threads), *headings, "KL", "top token differs"]]
    for entrant in contest.entrants:
        found = entrant.accuracy
        accuracy = [f"{found.kl:.2g}", f"{found.disagreement:.1%}"] if found else ["", ""]
        rows.append([entrant.name, *(_cell(contest, entrant, job) for job in work), *accuracy])
    peaks = ", ".join(f"{name} {median(values) / 1e9:,.0f}" for name, values in contest.all_peaks().items())
    rates = {size: median(contest.bandwidth(size)) for size in sorted(contest.groups())}
    reads = ", ".join(f"{rate / 1e9:.1f} over {size / 1e6:,.4g} MB" for size, rate in rates.items())
    return f"{markdown(rows)}\n\nPeak GFLOP/s: {peaks}. Read bandwidth in GB/s: {reads}."


LEGEND = (
    "Medians, ± half the interquartile range. In brackets: a pass's share of the fp32 peak, and\n"
    "generation's share of the bandwidth in the same turn. Accuracy is against gpt2asm in fp32."
)


def data(contest: Contest) -> dict[str, Any]:
    """Every measurement, for JSON."""
    return {
        "threads": contest.threads,
        "peak_flops": contest.all_peaks(),
        "reads": [
            {"bytes": size, "streams": streams, "bytes_per_second": values}
            for (size, streams), values in contest.reads.items()
        ],
        "entrants": [
            {
                "engine": entrant.engine,
                "precision": entrant.precision,
                "accuracy": entrant.accuracy._asdict() if entrant.accuracy else None,
                "jobs": {
                    job.name: {"tokens": job.tokens, "seconds": seconds, "share": contest.share(entrant, job)}
                    for job, seconds in entrant.seconds.items()
                },
            }
            for entrant in contest.entrants
        ],
    }
