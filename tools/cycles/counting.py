"""Runs guest.py under qemu, and counts how often each block of the library runs."""

import json
import os
import subprocess
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tools import ROOT, toolchain
from tools.cache import call, say
from tools.cycles import price
from tools.emulate import install
from tools.targets import MANYLINUX_ARM64
from tools.wheels import build_wheel

HERE = Path(__file__).parent


class Stretch(NamedTuple):
    """One step of one of the guest's modes."""

    mode: str
    stage: str
    counts: Counter[price.Block]


def count(folder: Path, cpu: str, modes: Iterable[str]) -> tuple[price.Disassembly, list[Stretch]]:
    """Build the wheel in `folder`, and return its library's code and what ran of it."""
    python = install(build_wheel(MANYLINUX_ARM64, ROOT, folder), cpu) / "python"
    plugin, log = folder / "plugin.so", folder / "counts"
    flags = ["-O2", "-ffreestanding", "-fPIC", "-shared", "-nostdlib", "-fuse-ld=lld"]
    call(toolchain.llvm() / "clang", *flags, "-o", plugin, HERE / "plugin.c")
    say("Counting blocks under qemu")
    variables = {**os.environ, "QEMU_PLUGIN": f"{plugin},out={log}"}
    run = json.loads(subprocess.check_output([python, HERE / "guest.py", *modes], env=variables))

    code = price.Disassembly(Path(run["library"]))
    counted = price.read_counts(log, code, run["anchor"] - code.starts["pool_run"])[1:]
    named = zip(run["stretches"], counted, strict=True)
    return code, [Stretch(mode, stage, counts) for (mode, stage), counts in named]
