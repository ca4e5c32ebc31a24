"""The built library touches the pool's shared words with just the instructions that the argument needs."""

import platform
import re
import subprocess
from pathlib import Path

import pytest

from gpt2asm._host import library
from kernels.native import from_environment

from .accesses import A_WORKER, THE_POOL, X86, Arm64, accesses

pytestmark = pytest.mark.one_cpu

EITHER = "limit/background_limit"
THREADS = {
    "wake_workers": "mutex_lock, cond_broadcast, mutex_unlock",
    "gpt2asm_pool_start": "mutex_init, cond_init, create",
}
STOP = "mutex_lock, {} stopping, cond_broadcast, mutex_unlock, join, cond_destroy, mutex_destroy"
NEEDED = {
    Arm64: THREADS
    | {
        "run_item": f"ldar {EITHER}, ldxr claimed, stxr claimed, ldr origin, ldr step, ldxr done, stlxr done",
        "gpt2asm_pool_run": "ldr step, ldr limit, str origin, stlr background_limit, stlr limit, "
        "ldar sleepers, ldxr claimed, stxr claimed, ldar done, str done, ldr origin, stp step",
        "worker_main": f"ldar {EITHER}, ldr claimed, mutex_lock, ldr sleepers, stlr sleepers, ldr stopping, "
        f"ldar {EITHER}, ldr claimed, cond_wait, ldr sleepers, stlr sleepers, mutex_unlock, mutex_unlock",
        "gpt2asm_pool_stop": STOP.format("str"),
    },
    X86: THREADS
    | {
        "run_item": "load claimed, load limit, lock-cmpxchg claimed, load origin, load step, lock-inc done",
        "gpt2asm_pool_run": "load step, load limit, store origin, xchg limit, load sleepers, xchg claimed, "
        "load done, store done, load origin, store step",
        "worker_main": "load claimed, load limit, mutex_lock, lock-inc sleepers, load stopping, "
        "load claimed, load limit, cond_wait, lock-dec sleepers, mutex_unlock, mutex_unlock",
        "gpt2asm_pool_stop": STOP.format("store"),
    },
}
WEAKER = {"ldar": "ldapr", "stlr": "str", "stlxr": "stxr", "ldxr": "ldr", "lock": "", "xchg": "mov"}
ORDERED = {Arm64: 13, X86: 6}  # how many such instructions there are
ISA = X86 if platform.machine() == "x86_64" else Arm64


def objdump(*options):
    program = Path(from_environment("GPT2A_TEST_LLVM"), "llvm-objdump")
    return subprocess.check_output([program, *options, "--no-show-raw-insn", library.PATH], text=True)


@pytest.fixture(scope="module")
def listings():
    if library.PATH.suffix != ".so":
        pytest.skip("this reads the Linux library, which has the same source")
    text = objdump(f"--disassemble-symbols={','.join(NEEDED[ISA])}", *["-Mintel"] * (ISA is X86))
    if "@plt" not in text:  # llvm-objdump does not name the stubs in .plt.sec, so follow their jumps
        imports = dict(re.findall(r"^0*(\w+) \w+_JUMP_SLOT +(\w+)", objdump("-R"), re.MULTILINE))
        for line, slot in re.findall(r"(\w+)\w:.*jmp.*# 0x(\w+)", objdump("-d", "--section=.plt.sec")):
            text = re.sub(f"0x{line}0 <.*>", f"<{imports[slot]}@plt>", text)
    _, *parts = re.split(r"^\w+ <(\w+)>:$", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def found(function, listing):
    return ", ".join(
        accesses(listing, ISA, A_WORKER if function in ("run_item", "worker_main") else THE_POOL)
    )


@pytest.mark.parametrize("function", NEEDED[ISA])
def test_every_access_is_the_one_that_the_argument_needs(listings, function):
    assert found(function, listings[function]) == NEEDED[ISA][function]


def test_any_weakened_instruction_is_noticed(listings):
    noticed = [
        found(function, listing[: op.start()] + WEAKER[op[0]] + listing[op.end() :]) != NEEDED[ISA][function]
        for function, listing in listings.items()
        for op in re.finditer(rf"\b({'|'.join(WEAKER)})\b(?!\s+e[a-d]x)", listing)
    ]
    assert noticed == [True] * ORDERED[ISA]


def test_no_other_function_knows_the_pool():
    users = set()
    for path in (Path(__file__).parents[2] / "asm").rglob("*.S"):
        _, *parts = re.split(r"^function (\w+)", path.read_text(), flags=re.MULTILINE)
        users |= {name for name, body in zip(parts[::2], parts[1::2], strict=True) if "Pool_" in body}
    assert users == {name.removeprefix("gpt2asm_") for name in NEEDED[ISA]}
