"""How many times as fast as the peers we are."""

from statistics import median

from gpt2asm._bench import report
from gpt2asm._bench.contest import Contest, Entrant, by_turn, spread
from gpt2asm._bench.jobs import Job, jobs

SINGLED_OUT = "llama.cpp Q8_0"  # the int8 that most people run


def _cell(ours: Entrant, peers: list[Entrant], job: Job) -> str:
    leads = [(by_turn(peer.seconds[job], ours.seconds[job]), peer.engine) for peer in peers]
    ratios, fastest = min(leads, key=lambda lead: median(lead[0]))
    return f"{median(ratios):.2f}x ±{spread(ratios):.0%} {fastest}"


def table(contest: Contest) -> str:
    """The median of each turn's ratio to the fastest peer of the same precision. Empty with no peers."""
    work, rows = jobs(contest.config), []
    for ours in (each for each in contest.entrants if each.ours):
        peers = [each for each in contest.entrants if not each.ours and each.precision == ours.precision]
        fields = {ours.precision: peers} if peers else {}
        fields |= {f"{ours.precision}, against {p.name}": [p] for p in peers if p.name == SINGLED_OUT}
        rows += [[name, *(_cell(ours, field, job) for job in work)] for name, field in fields.items()]
    return report.markdown([["Against the fastest peer", *(job.name for job in work)], *rows]) if rows else ""
