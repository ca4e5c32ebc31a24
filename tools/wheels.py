"""Cross-build wheels. As a program, write the sdist and the wheels built from it into dist/."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools import ROOT, toolchain
from tools.cache import call, say
from tools.targets import WHEEL_TARGETS, Target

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


def check_tag(target: Target, wheel: Path) -> None:
    """Exit unless auditwheel, which reads the library and not the wheel's name, finds the expected tag."""
    report = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", "--json", wheel])
    found = json.loads(report)["overall_tag"]
    if found != target.audit_tag:
        sys.exit(f"{wheel.name}: auditwheel finds {found}, expected {target.audit_tag}")


def main() -> None:
    dist = ROOT / "dist"
    shutil.rmtree(dist, ignore_errors=True)
    sdist = build_sdist(dist)
    with tempfile.TemporaryDirectory(prefix="gpt2asm-") as scratch:
        call("tar", "-xzf", sdist, "-C", scratch, "--strip-components=1")
        for target in WHEEL_TARGETS:
            wheel = build_wheel(target, Path(scratch), dist)
            if target.audit_tag:
                check_tag(target, wheel)
    for path in sorted(dist.iterdir()):
        say(f"Wrote {path}")


if __name__ == "__main__":
    main()
