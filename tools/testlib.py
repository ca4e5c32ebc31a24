"""Build tests/native/, the C models and assembly shims that the tests load."""

import sys
from pathlib import Path

from tools import ROOT, toolchain
from tools.cache import call
from tools.targets import Target

FREESTANDING = [
    "-ffreestanding",
    "-nostdlibinc",
]  # for musl, clang would prefer the host's headers to its own
COMPILE_FLAGS = ["-O2", "-Wall", "-Wextra", "-ffp-contract=off", "-fno-math-errno", "-fPIC", *FREESTANDING]
LINK_FLAGS = {
    "linux": ["-shared", "-nostdlib", "-fuse-ld=lld", "-Wl,-z,noexecstack"],
    "darwin": ["-dynamiclib"],
    "win32": ["-shared", "-nostdlib", "-fuse-ld=lld", "-Wl,--export-all-symbols,--entry="],
}


def sources_and_flags(target: Target) -> tuple[list[Path], list[str]]:
    """What clang compiles for a target, and how."""
    native, windows = ROOT / "tests/native", target.system == "win32"
    sources = sorted([*native.glob("*.c"), *native.glob(f"{'windows' if windows else target.isa}/*.[cS]")])
    triple = target.triple.replace("msvc", "gnu")  # whose linker can export every function of the C
    return sources, [f"--target={triple}", *COMPILE_FLAGS, *target.test_flags, "-I", str(ROOT / "asm")]


def build_test_library(target: Target, folder: Path) -> dict[str, str]:
    """Build the library in `folder`, and return the variables that lead the tests to it and to LLVM."""
    sources, flags = sources_and_flags(target)
    library = folder / f"libgpt2asm_test{'.dll' if target.system == 'win32' else '.so'}"
    variables = {"GPT2A_TEST_NATIVE": str(library)}
    clang = Path("clang")  # A Mac or a Windows machine uses its own.
    if sys.platform == "linux":
        variables["GPT2A_TEST_LLVM"] = str(toolchain.llvm())
        clang = toolchain.llvm() / clang
    call(clang, *flags, *LINK_FLAGS[target.system], "-o", library, *sources)
    return variables
