"""The README's chart: tokens a second in each job, with each engine's accuracy beside its name."""

from pathlib import Path
from statistics import median

import matplotlib as mpl
from matplotlib.figure import Figure

from gpt2asm._bench.contest import Contest
from gpt2asm._bench.jobs import WEIGHT_BYTES, jobs

OURS, THEIRS = "#1f6feb", "#a8b1bb"


def draw(contest: Contest, title: str, path: Path) -> None:
    work = jobs(contest.config)
    entrants = sorted(contest.entrants, key=lambda e: (-WEIGHT_BYTES[e.precision], "gpt2asm" not in e.engine))
    names = [f"{e.name}  ({1 - (e.accuracy.disagreement if e.accuracy else 0):.0%})" for e in entrants]
    colours = [OURS if "gpt2asm" in entrant.engine else THEIRS for entrant in entrants]

    figure = Figure(figsize=(10, 1.4 + 0.27 * len(entrants)), layout="constrained")
    figure.suptitle(f"Tokens a second: {title}, {contest.threads} threads", fontsize=10)
    figure.supxlabel("In brackets: how often the top token is that of fp32", fontsize=9)
    for axes, job in zip(figure.subplots(1, len(work), sharey=True), work, strict=True):
        bars = axes.barh(
            names, [job.tokens / median(entrant.seconds[job]) for entrant in entrants], color=colours
        )
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=9)
        axes.set_title(job.name, fontsize=10)
        axes.margins(x=0.2)
        axes.set_xticks([])
        axes.tick_params(left=False)
        axes.spines[:].set_visible(False)
        axes.yaxis.set_inverted(True)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gpt2asm"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
