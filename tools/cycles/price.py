"""Turns counts of blocks into cycles."""

import itertools
import json
import re
from collections import Counter
from pathlib import Path

from tools.inspection.llvm import run_llvm

CPU, GIGAHERTZ = "neoverse-v1", 3.15  # LLVM's nearest core to an M1's, at the M1's clock
CORE = f"{CPU} at {GIGAHERTZ} GHz"
FEATURES = "+dotprod,+i8mm,+fullfp16,+fp16fml"
ITERATIONS = 100
BRANCH = re.compile(r"(b|br|ret|[ct]bn?z)\b")

Block = tuple[int, int]  # its address in the library, and its number of instructions


class Disassembly:
    """A library's instructions, and the function that each is in."""

    def __init__(self, library: Path) -> None:
        self.text: dict[int, str] = {}
        self.function: dict[int, str] = {}
        self.starts: dict[str, int] = {}
        name = ""
        listing = run_llvm(
            "llvm-objdump", "-d", "--no-show-raw-insn", f"--mattr={FEATURES},+sme2", "-j", ".text", library
        )
        for line in listing.splitlines():
            if label := re.fullmatch(r"([0-9a-f]+) <(?:gpt2asm_)?(.+)>:", line):
                name = label[2]
                self.starts[name] = int(label[1], 16)
            elif found := re.fullmatch(r" *([0-9a-f]+):\s+(.*)", line):
                # llvm-mca would charge a call 100 cycles, but the callee's blocks are counted themselves.
                text = re.sub(r"^bl(r?)\b", r"b\1", re.sub(r"0x[0-9a-f]+ <.*>", "target", found[2]))
                text = "br x30" if text == "ret" else text  # the same price, and no warning
                self.text[int(found[1], 16)], self.function[int(found[1], 16)] = text, name


def read_counts(path: Path, code: Disassembly, base: int) -> list[Counter[Block]]:
    """The library's blocks in each of the plug-in's stretches."""
    stretches = []
    for stretch in path.read_text().split("-\n")[:-1]:
        counts: Counter[Block] = Counter()
        for line in stretch.splitlines():
            address, length, count = map(int, line.split())
            if address - base in code.text:
                counts[address - base, length] += count
        stretches.append(_rejoin(counts, code))
    return stretches


def _rejoin(counts: Counter[Block], code: Disassembly) -> Counter[Block]:
    """Make every block end at a branch. qemu also cuts one at a page's edge, which distorts its price."""
    joined: Counter[Block] = Counter()
    for (start, length), count in counts.items():
        end = start + 4 * length
        if BRANCH.match(code.text[end - 4]):
            joined[start, length] += count
        else:
            rest = next(i for i in itertools.count() if BRANCH.match(code.text[end + 4 * i])) + 1
            joined[start, length + rest] += count
            joined[end, rest] -= count
    return +joined


def cycles(blocks: list[Block], code: Disassembly, scratch: Path) -> dict[Block, float]:
    """What each block costs when it repeats."""
    lines = []
    for start, length in blocks:
        lines += ["# LLVM-MCA-BEGIN", *(code.text[start + 4 * i] for i in range(length)), "# LLVM-MCA-END"]
    source = scratch / "blocks.s"
    source.write_text("\n".join(lines) + "\n")
    options = ["-mtriple=aarch64", f"-mcpu={CPU}", f"-mattr={FEATURES}", f"-iterations={ITERATIONS}"]
    report = run_llvm("llvm-mca", *options, "-all-views=false", "-summary-view", "-json", source)
    regions = json.loads(report)["CodeRegions"]
    return {
        block: region["SummaryView"]["TotalCycles"] / ITERATIONS
        for block, region in zip(blocks, regions, strict=True)
    }
