"""Build tests/native/, the C models and assembly shims that the tests load."""

from pathlib import Path

from tools import ROOT, toolchain
from tools.cache import call
from tools.targets import MACOS_ARM64, Target

FREESTANDING = [
    "-ffreestanding",
    "-nostdlibinc",
]  # for musl, clang would prefer the host's headers to its own
COMPILE_FLAGS = ["-O2", "-Wall", "-Wextra", "-ffp-contract=off", "-fno-math-errno", "-fPIC", *FREESTANDING]
LINK_FLAGS = ["-shared", "-nostdlib", "-fuse-ld=lld", "-Wl,-z,noexecstack"]


def sources_and_flags(target: Target) -> tuple[list[Path], list[str]]:
    """What clang compiles for a target, and how."""
    native = ROOT / "tests/native"
    sources = sorted([*native.glob("*.c"), *native.glob(f"{target.isa}/*.[cS]")])
    return sources, [f"--target={target.triple}", *COMPILE_FLAGS, *target.test_flags, "-I", str(ROOT / "asm")]


def build_test_library(target: Target, folder: Path) -> dict[str, str]:
    """Build the library in `folder`, and return the variables that lead the tests to it and to LLVM."""
    sources, flags = sources_and_flags(target)
    library = folder / "libgpt2asm_test.so"
    if target is MACOS_ARM64:  # which is tested only on a Mac
        call("clang", *flags, "-dynamiclib", "-o", library, *sources)
        return {"GPT2A_TEST_NATIVE": str(library)}
    llvm = toolchain.llvm()
    call(llvm / "clang", *flags, *LINK_FLAGS, "-o", library, *sources)
    return {"GPT2A_TEST_NATIVE": str(library), "GPT2A_TEST_LLVM": str(llvm)}
