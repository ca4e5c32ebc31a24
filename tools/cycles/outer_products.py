"""Count how well the SME2 kernels would use a matrix unit, which llvm-mca cannot time. Fail if it is badly.

python -m tools.cycles.outer_products
"""

import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tools.cycles import price
from tools.cycles.counting import Stretch, count

PASSES = [(precision, tokens) for precision in ("fp32", "int8") for tokens in (64, 1024)]
WEIGHTS = 768 * (12 * 768 + 4192)  # in the matmuls of guest.py's model
LANES = {"fp32": 16 * 16, "int8": 16 * 16 * 4}  # multiply-adds in an outer product

_PRODUCT = re.compile(r"[fs]mopa\s+za(\d)")
_LOAD = re.compile(r"ld\w+\s+\{ z(\d+)\.\w(?:(?: -|,) z(\d+)\.\w)? \}")


class Usage(NamedTuple):
    """One pass. Each figure but the first is the worst of any loop or step."""

    useful: float  # the share of the outer products' lanes that the result needs
    tiles: int  # how many different ones any four outer products in a row use
    loads: float  # vectors for each outer product
    products: float  # for each entry into streaming mode

    def is_good(self) -> bool:
        return 0.95 <= self.useful <= 1 and self.tiles == 4 and self.loads <= 1 and self.products >= 2000


def usage(stretches: Iterable[Stretch], code: price.Disassembly, needed_products: float) -> Usage:
    """Sum up the steps of one pass."""
    total, tiles, loads, per_entry = 0, [], [], []
    for stretch in stretches:
        step: Counter[str] = Counter()
        for (start, length), times in stretch.counts.items():
            block = [code.text[start + 4 * index] for index in range(length)]
            step["entries"] += times * block.count("smstart")
            if used := [found[1] for found in map(_PRODUCT.match, block) if found]:  # It is an inner loop.
                step["products"] += times * len(used)
                tiles += [len(set((2 * used)[first : first + 4])) for first in range(len(used))]
                loaded = [found for found in map(_LOAD.match, block) if found]
                loads.append(sum(int(each[2] or each[1]) - int(each[1]) + 1 for each in loaded) / len(used))
        if step["entries"]:
            total += step["products"]
            per_entry.append(step["products"] / step["entries"])
    return Usage(needed_products / total, min(tiles), max(loads), min(per_entry))


def main() -> None:
    modes = {f"{precision}:sme2:fp32:{tokens}": (precision, tokens) for precision, tokens in PASSES}
    with tempfile.TemporaryDirectory(prefix="gpt2asm-") as scratch:
        code, stretches = count(Path(scratch), "sme2", modes)
    print("One layer of GPT-2 124M and a twelfth of its head, on one thread, counted under emulation")
    print(f"{'pass':<20}{'useful lanes':>14}{'tiles':>7}{'loads':>7}{'products for each entry':>25}")
    good = True
    for mode, (precision, tokens) in modes.items():
        own = (stretch for stretch in stretches if stretch.mode == mode)
        found = usage(own, code, tokens * WEIGHTS / LANES[precision])
        name = f"{precision}, {tokens:,} tokens"
        print(f"{name:<20}{found.useful:>14.1%}{found.tiles:>7}{found.loads:>7.2f}{found.products:>25,.0f}")
        good &= found.is_good()
    if not good:
        sys.exit("Expected 95% of the lanes, 4 tiles, at most 1 load, and 2,000 products for each entry")


if __name__ == "__main__":
    main()
