"""Fuzz the parsers, each target in a process of its own. Findings are written into build/fuzz/."""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.samples import SAMPLES

TARGETS = list(dict.fromkeys(sample.group for sample in SAMPLES.values()))
CHOICES = f"a group ({', '.join(TARGETS)}) or one sample ({', '.join(SAMPLES)})"
FINDINGS = Path("build/fuzz")
MEMORY = Path("/dev/shm")


def fuzz(target, seconds):
    """Run one target, print its last figures or its finding, and return whether it found nothing."""
    log = FINDINGS / f"{target}.log"
    options = [
        f"-max_total_time={seconds}",
        f"-artifact_prefix={FINDINGS}/{target}-",
        "-max_len=8192",
        "-timeout=20",
        "-rss_limit_mb=1024",
    ]
    with tempfile.TemporaryDirectory(dir=MEMORY if MEMORY.is_dir() else None) as folder, log.open("w") as out:
        command = [sys.executable, "-m", "fuzz.target", target, folder, *options]
        status = subprocess.run(command, stdout=out, stderr=out).returncode
    lines = log.read_text(errors="replace").splitlines()
    shown = lines[-40:] if status else [line for line in lines if "\tDONE" in line]
    print(f"{target}: {'FAILED' if status else 'nothing found'}", *shown, sep="\n  ", flush=True)
    return status == 0


def main():
    parser = argparse.ArgumentParser(prog="nox -s fuzz --", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"{CHOICES} (default: every group)")
    parser.add_argument("--seconds", type=int, default=600, help="for each target (default: 600)")
    parser.add_argument("--jobs", type=int, default=1, help="targets at a time (default: 1)")
    options = parser.parse_args()
    for unknown in set(options.targets) - {*TARGETS, *SAMPLES}:
        parser.error(f"unknown target {unknown!r}: expected {CHOICES}")
    if min(options.seconds, options.jobs) < 1:
        parser.error("--seconds and --jobs must be 1 or more")
    FINDINGS.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        passed = list(pool.map(lambda target: fuzz(target, options.seconds), options.targets or TARGETS))
    return 0 if all(passed) else 1


sys.exit(main())
