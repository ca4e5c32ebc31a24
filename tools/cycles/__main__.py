"""python -m tools.cycles [--by stage|function]"""

import argparse
import json
import os
import subprocess
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from tools import ROOT, toolchain
from tools.cache import call, say
from tools.cycles import price
from tools.emulate import install
from tools.targets import MANYLINUX_ARM64
from tools.wheels import build_wheel

MODES = {  # Each is a precision, a backend and a kind of attention.
    "fp32": "fp32:neon:fp32",
    "fp16": "fp16:neon-dot:fp32",
    "fp16 fmlal": "fp16:neon-i8mm:fp32",
    "int8 sdot": "int8:neon-dot:fp32",
    "int8 smmla": "int8:neon-i8mm:fp32",
    "+attention": "int8:neon-i8mm:int8",
    "draws": "draws",
}
SCALE = 12  # the guest runs a twelfth of the pass. This overcounts the embedding and the last layernorm
HERE = Path(__file__).parent


def model(folder: Path, by: str) -> dict[str, dict[str, float]]:
    """The milliseconds in each mode, by stage or by function."""
    python = install(build_wheel(MANYLINUX_ARM64, ROOT, folder), "max") / "python"
    plugin, log = folder / "plugin.so", folder / "counts"
    flags = ["-O2", "-ffreestanding", "-fPIC", "-shared", "-nostdlib", "-fuse-ld=lld"]
    call(toolchain.llvm() / "clang", *flags, "-o", plugin, HERE / "plugin.c")
    say("Counting blocks under qemu")
    variables = {**os.environ, "QEMU_PLUGIN": f"{plugin},out={log}"}
    run = json.loads(subprocess.check_output([python, HERE / "guest.py", *MODES.values()], env=variables))

    code = price.Disassembly(Path(run["library"]))
    stretches = price.read_counts(log, code, run["anchor"] - code.starts["pool_run"])[1:]
    cycles = price.cycles(sorted(set().union(*stretches)), code, folder)
    times: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    counts: Counter[price.Block]
    for (mode, stage), counts in zip(run["stretches"], stretches, strict=True):
        for block, count in counts.items():
            part = stage if by == "stage" or mode == "draws" else code.function[block[0]]
            times[mode][part] += SCALE * count * cycles[block] / price.GIGAHERTZ / 1e6
    return {name: times[mode] for name, mode in MODES.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="nox -s bench-model --")
    parser.add_argument("--by", choices=["stage", "function"], default="stage")
    by = parser.parse_args().by
    with tempfile.TemporaryDirectory(prefix="gpt2asm-") as scratch:
        times = model(Path(scratch), by)
    draws = times.pop("draws")
    print(f"A 64-token pass of GPT-2 124M on one thread, in ms, modelled for {price.CORE}")
    print(f"{by:<24}" + "".join(f"{mode:>12}" for mode in times))
    for part in dict.fromkeys(part for parts in times.values() for part in parts):
        print(f"{part:<24}" + "".join(f"{parts.get(part, 0):>12.2f}" for parts in times.values()))
    print(f"{'total':<24}" + "".join(f"{sum(parts.values()):>12.2f}" for parts in times.values()))
    print("One draw, in ms: " + ", ".join(f"{name} {time:.3f}" for name, time in draws.items()))


if __name__ == "__main__":
    main()
