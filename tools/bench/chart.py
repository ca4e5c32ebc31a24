"""The README's chart: tokens a second in each job, and each engine's accuracy, grouped by precision."""

from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.figure import Figure

from gpt2asm._bench import report
from gpt2asm._bench.contest import Contest, Entrant
from gpt2asm._bench.jobs import jobs


class Theme(NamedTuple):
    paper: str  # it is painted, so either chart can be read on any page
    ink: str
    faint: str
    ours: str
    theirs: str


THEMES = {
    "chart": Theme("#ffffff", "#1f2328", "#59636e", "#0969da", "#b7c0ca"),
    "chart-dark": Theme("#0d1117", "#f0f6fc", "#9198a1", "#58a6ff", "#4b5563"),
}
GAP = 0.6  # of a row, between precisions


def _rows(contest: Contest) -> list[tuple[float, Entrant]]:
    """Ours lead each group."""
    grouped = [(number, each) for number, group in enumerate(contest.groups().values()) for each in group]
    return [(row + GAP * number, entrant) for row, (number, entrant) in enumerate(grouped)]


def draw(contest: Contest, title: str, theme: Theme, path: Path) -> None:
    work, rows = jobs(contest.config), _rows(contest)
    height = 1.3 + 0.27 * (rows[-1][0] + 1)
    figure = Figure(figsize=(9, height), facecolor=theme.paper)
    heading = f"Tokens a second on {report.threads(contest.threads)}"
    figure.text(0.015, 1 - 0.33 / height, heading, color=theme.ink, size=13, weight="bold")
    figure.text(0.015, 1 - 0.56 / height, title, color=theme.faint, size=9, parse_math=False)
    margins = {"left": 0.015, "right": 0.985, "top": 1 - 1.15 / height, "bottom": 0.15 / height}
    widths = [0.85, *[1] * len(work), 0.5]
    names, *panels, accuracy = figure.subplots(
        1, len(widths), sharey=True, width_ratios=widths, gridspec_kw=margins | {"wspace": 0.05}
    )

    def write(axes: Any, x: float, y: float, text: str, entrant: Entrant, side: str = "left") -> None:
        colour, weight = (theme.ours, "bold") if entrant.ours else (theme.ink, "normal")
        axes.text(x, y, text, color=colour, weight=weight, size=10, ha=side, va="center_baseline")

    for axes, job in zip(panels, work, strict=True):
        speeds = [job.tokens / median(entrant.seconds[job]) for _, entrant in rows]
        for (y, entrant), speed in zip(rows, speeds, strict=True):
            axes.barh(y, speed, 0.72, color=theme.ours if entrant.ours else theme.theirs)
            write(axes, speed + 0.025 * max(speeds), y, f"{speed:,.0f}", entrant)
        axes.set_xlim(0, 1.45 * max(speeds))
        axes.set_title(job.name.capitalize(), loc="left", color=theme.ink, size=10)
    for y, entrant in rows:
        same = f"{1 - entrant.accuracy.disagreement:.1%}" if entrant.accuracy else "reference"
        write(names, 0, y, entrant.name, entrant)
        write(accuracy, 1, y, same, entrant, "right")
    accuracy.set_title("Same top\ntoken as fp32", loc="right", color=theme.ink, size=10)
    names.set_ylim(rows[-1][0] + 0.5, -0.5)
    for axes in figure.axes:
        axes.set_axis_off()
    with mpl.rc_context({"svg.hashsalt": "gpt2asm"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
