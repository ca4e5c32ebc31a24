"""Follow the pool's address along every path of a disassembled function, and list what is done with it."""

import re

from gpt2asm._host import library

POOL, WORKER = library.struct_type("Pool"), library.struct_type("Worker")
SHARED = "stopping", "sleepers", "step", "origin", "limit", "background_limit", "claimed", "done"
WORDS = {getattr(POOL, name).offset: name for name in SHARED}

# What a register is known to hold: one of these, or a tuple of the offsets in the pool that it may point to.
THE_POOL, A_WORKER, ZERO_OR_ONE = (0,), "a worker", "a worker's background flag"
WORKER_FIELDS = {WORKER.pool.offset: THE_POOL, WORKER.background.offset: ZERO_OR_ONE}


def accesses(listing, isa, argument):
    """In order of address: each access to a shared word, as "instruction word", and each pthread call."""
    code = [
        (int(address, 16), text.replace("lock\t", "lock ").replace("\t", " ").strip())
        for address, text in re.findall(r"^ *([0-9a-f]+):\s+(.*?)(?://.*|# .*)?$", listing, re.MULTILINE)
    ]
    places = {address: place for place, (address, _) in enumerate(code)}
    found, seen, paths = set(), set(), [(0, {isa.argument: argument})]
    while paths:
        place, known = paths.pop()
        if (state := (place, frozenset(known.items()))) in seen:
            continue
        seen.add(state)
        op, _, operands = code[place][1].partition(" ")
        if op == "lock" and not operands:  # some versions of LLVM give the prefix a line of its own
            place += 1
            op, _, operands = f"lock-{code[place][1]}".partition(" ")
        elif op == "lock":
            op, _, operands = f"lock-{operands.strip()}".partition(" ")
        if op in isa.calls:
            found |= {(place, name) for name in re.findall(r"<pthread_(\w+)@", operands)}
            known = {name: value for name, value in known.items() if re.fullmatch(isa.preserved, name)}
        elif re.fullmatch(isa.branches, op):
            paths.append((places[int(re.search(r"0x(\w+) <", operands)[1], 16)], known))
        else:
            known = dict(known)
            kind, offsets = isa.execute(op, operands.strip(), known)
            if words := [WORDS[offset & -8] for offset in offsets if offset & -8 in WORDS]:
                found.add((place, f"{kind} {'/'.join(words)}"))
        if op not in ("ret", "b", "jmp"):
            paths.append((place + 1, known))
    return [access for _, access in sorted(found)]


def _moved(value, *distances):
    return tuple(at + by for at in value for by in distances) if isinstance(value, tuple) else ()


def _assign(known, register, value):
    known.pop(register, None)
    if value:
        known[register] = value


class Arm64:
    argument, calls, preserved, branches = "x0", ("bl", "blr"), r"x(19|2\d)", r"b|b\...|[ct]bn?z"

    @staticmethod
    def execute(op, operands, known):
        """Update `known`. Return the instruction's name, and the offsets in the pool that it touches."""
        parts = re.sub(r"\bw(\d)", r"x\1", operands).split(", ")
        touched, value = (), None
        if memory := re.search(r"\[(\w+)(?:, #(-?\w+))?", operands):
            base, offset = known.get(memory[1]), int(memory[2] or "0", 0)
            touched = _moved(base, offset, *[offset + 8] * op.endswith("p"))
            value = WORKER_FIELDS.get(offset) if base == A_WORKER else None
        elif op == "mov":
            value = known.get(parts[1])
        elif op in ("add", "sub") and parts[2].startswith("#"):
            value = _moved(known.get(parts[1]), int(parts[2][1:], 0) * (1 if op == "add" else -1))
        elif op == "add" and known.get(parts[2]) == ZERO_OR_ONE and parts[3:] == ["lsl #3"]:
            value = _moved(known.get(parts[1]), 0, 8)
        if op == "ldp":
            _assign(known, parts[1], None)
        if op not in ("str", "stp", "stlr", "cmp", "tst"):
            _assign(known, parts[0], value)
        return op, touched


class X86:
    argument, calls, preserved, branches = "rdi", ("call",), r"rbx|rbp|r1[2-5]", r"j\w+"

    @staticmethod
    def execute(op, operands, known):
        """As for Arm64. A `mov` or `cmp` is named for what it does to memory."""
        parts = re.sub(r"\be(\w\w)\b", r"r\1", operands).split(", ")
        touched, value = (), known.get(parts[-1]) if op == "mov" else None
        if memory := re.search(r"\[(\w+)(?: \+ (0x\w+|\d+))?", operands):
            base, offset = known.get(memory[1]), int(memory[2] or "0", 0)
            touched = _moved(base, offset)
            if op == "lea":
                touched, value = (), touched
            elif base == A_WORKER:
                value = WORKER_FIELDS.get(offset)
        if op not in ("cmp", "test", "push"):
            _assign(known, parts[0], value)
        stores = "[" in parts[0] and op != "cmp"
        return op if stores and op != "mov" else "store" if stores else "load", touched
