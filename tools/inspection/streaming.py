"""SME's streaming mode, by Apple's rules: no SVE outside it, and no NEON inside it.

qemu cannot enforce the first. The mode at each instruction is read from the order of the code, which is sound
because no branch may lead from one mode to the other.
"""

import re
from collections.abc import Iterator, Sequence

from tools.inspection.disassembly import Instruction

_NEEDS_A_MODE = re.compile(
    r"\b(?:z\d+|za\w*|zt0|pn?\d+)\b|^(?:cnt|inc|dec|[su]qinc|[su]qdec)[bhwd]\b|^(?:rd|add)[vp]l|^cterm"
)
_NEON = re.compile(r"\b[vqdshb]\d+\b")
_LEAVES = re.compile(r"(?:bl|blr|br|ret|svc)\b")
_BRANCH = re.compile(r"(?:b|b\.\w+|bl|[ct]bn?z) .*?0x([0-9a-f]+) <")


def faults(code: Sequence[Instruction]) -> Iterator[tuple[Instruction, str]]:
    """Yield each instruction that is wrong for its mode. Guarded ones must have been decoded."""
    streaming: dict[int, bool] = {}  # by address, before the instruction there has run
    mode = False
    for instruction, following in zip(code, [*code[1:], None], strict=True):
        streaming[instruction.address] = mode
        if instruction.text.startswith(("smstart", "smstop", "msr SVCR")):
            if instruction.text != ("smstop" if mode else "smstart"):
                yield instruction, "switches streaming mode out of turn"
            mode = not mode
        if mode and (following is None or following.function != instruction.function):
            yield instruction, "ends in streaming mode"
            mode = False

    for instruction in code:
        text, mode = instruction.text.partition(" <")[0], streaming[instruction.address]
        branch = _BRANCH.match(instruction.text)
        if mode and _LEAVES.match(text):
            yield instruction, "leaves its function in streaming mode"
        elif branch and streaming.get(int(branch[1], 16), False) != mode:
            yield instruction, "branches across a switch of streaming mode"
        elif mode and _NEON.search(text):
            yield instruction, "uses NEON in streaming mode"
        elif not mode and _NEEDS_A_MODE.search(text):
            yield instruction, "uses SVE or ZA outside streaming mode"
