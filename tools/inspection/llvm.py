"""LLVM's tools, which read both ELF and Mach-O."""

import subprocess
from pathlib import Path

from tools import toolchain


def run_llvm(program: str, *arguments: str | Path) -> str:
    """Return what one of the tools prints."""
    return subprocess.check_output([toolchain.llvm() / program, *arguments], text=True)
