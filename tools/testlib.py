"""Build tests/native/, the C models and assembly shims that the tests load."""

from pathlib import Path

from tools import ROOT, toolchain
from tools.cache import call
from tools.targets import Target

COMPILE_FLAGS = ["-O2", "-Wall", "-Wextra", "-ffp-contract=off", "-fno-math-errno", "-ffreestanding", "-fPIC"]
LINK_FLAGS = ["-shared", "-nostdlib", "-fuse-ld=lld", "-Wl,-z,noexecstack"]


def build_test_library(target: Target, folder: Path) -> dict[str, str]:
    """Build the library in `folder`, and return the variables that lead the tests to it and to LLVM."""
    native = ROOT / "tests/native"
    sources = sorted([*native.glob("*.c"), *native.glob(f"{target.isa}/*.S")])
    library = folder / "libgpt2asm_test.so"
    llvm = toolchain.llvm()
    flags = [f"--target={target.triple}", *COMPILE_FLAGS, *target.test_flags, *LINK_FLAGS]
    call(llvm / "clang", *flags, "-I", ROOT / "asm", "-o", library, *sources)
    return {"GPT2A_TEST_NATIVE": str(library), "GPT2A_TEST_LLVM": str(llvm)}
