"""Assemble the arm64 sources with GNU as, which a source install with gcc uses, and the wheels do not.

python -m tools.gnu_as [FOLDER, by default asm/]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tools import ROOT, toolchain
from tools.cache import cached, call, say
from tools.targets import MANYLINUX_ARM64

BINUTILS = ["binutils_impl_linux-aarch64==2.45.1"]


def assembler() -> Path:
    """Return GNU as for arm64."""
    if program := os.environ.get("GPT2A_AS"):
        return Path(program)
    prefix = cached("binutils", BINUTILS, lambda folder: toolchain.conda_install(folder, BINUTILS))
    return prefix / "bin/aarch64-conda-linux-gnu-as"


def assembles(source: Path, includes: Path, scratch: Path) -> bool:
    """Return whether GNU as takes `source` with no warning. Its messages go to standard error."""
    text = scratch / "source.s"
    flags = ["-E", f"--target={MANYLINUX_ARM64.triple}", "-U__clang__", f"-I{includes}"]
    call(toolchain.llvm() / "clang", *flags, "-o", text, source)
    return subprocess.call([assembler(), "--fatal-warnings", "-o", scratch / "source.o", text]) == 0


def knows_sme2(scratch: Path) -> bool:
    """Return whether GNU as is new enough for SME2."""
    command: list[str | Path] = [assembler(), "-o", scratch / "source.o"]
    return not subprocess.run(command, input=b".arch armv8-a+sme2\n", capture_output=True).returncode


def main(asm: Path = ROOT / "asm") -> None:
    sources = sorted([*asm.glob("common/*.S"), *asm.glob("arm64/**/*.S")])
    if not sources:
        sys.exit(f"{asm} has no arm64 sources")
    with tempfile.TemporaryDirectory(prefix="gpt2asm-") as scratch:
        if "GPT2A_AS" in os.environ and not knows_sme2(Path(scratch)):
            say("This GNU as does not know SME2, so those sources are left out, as a source install would")
            sources = [source for source in sources if source.parent.name != "sme2"]
        refused = [str(source) for source in sources if not assembles(source, asm, Path(scratch))]
    if refused:
        sys.exit(f"GNU as refuses {', '.join(refused)}")
    say(f"GNU as assembled {len(sources)} files")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
