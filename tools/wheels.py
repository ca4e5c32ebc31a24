"""Cross-build wheels. As a program, write the sdist and the wheels built from it into dist/,
and inspect them.
"""

import shutil
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from tools import ROOT, toolchain
from tools.cache import call, say
from tools.inspection import inspect
from tools.targets import WHEEL_TARGETS, Target

DIST = ROOT / "dist"
BUILD = (sys.executable, "-m", "build", "--no-isolation", "--skip-dependency-check")


def build_wheel(target: Target, source: Path, folder: Path) -> Path:
    """Build the project in `source` for `target`, and return the wheel, which is put in `folder`."""
    settings = {
        "cmake.toolchain-file": source / f"cmake/{target.tag}.cmake",
        "cmake.define.GPT2A_LLVM": toolchain.llvm(),
        "wheel.tags": f"py3-none-{target.tag}",
    }
    say(f"Building the {target.tag} wheel")
    call(*BUILD, "--wheel", "-o", folder, *(f"-C{key}={value}" for key, value in settings.items()), source)
    (wheel,) = folder.glob(f"*-{target.tag}.whl")
    return wheel


def build_dylib(target: Target, folder: Path) -> dict[str, str]:
    """Build a macOS wheel in `folder`, and return the variable that makes the tests load its library."""
    with zipfile.ZipFile(build_wheel(target, ROOT, folder)) as archive:
        return {"GPT2A_TEST_DYLIB": archive.extract(target.library, folder)}


def build_system_wheel(source: Path, folder: Path) -> Path:
    """Build the wheel as a source install does, with the system's compiler."""
    say("Building the wheel with the system's compiler")
    call(*BUILD, "--wheel", "-o", folder, source)
    (wheel,) = folder.glob("*.whl")
    return wheel


def build_sdist(folder: Path) -> Path:
    """Build the sdist, and return it. It is put in `folder`."""
    say("Building the sdist")
    call(*BUILD, "--sdist", "-o", folder, ROOT)
    (sdist,) = folder.glob("*.tar.gz")
    return sdist


def build_all(folder: Path, targets: Sequence[Target] = WHEEL_TARGETS) -> list[Path]:
    """Build the sdist, and from it a wheel for each of `targets`. Return them; they are put in `folder`."""
    sdist = build_sdist(folder)
    with tempfile.TemporaryDirectory(prefix="gpt2asm-") as scratch:
        call("tar", "-xzf", sdist, "-C", scratch, "--strip-components=1")
        return [sdist, *(build_wheel(target, Path(scratch), folder) for target in targets)]


def main() -> None:
    shutil.rmtree(DIST, ignore_errors=True)
    for path in build_all(DIST):
        inspect(path)
        say(f"Wrote and inspected {path}")


if __name__ == "__main__":
    main()
