"""The comparisons that stop a release. Each exits with a line that says what disagrees."""

import runpy
import sys
import zipfile
from collections.abc import Iterable
from pathlib import Path

from tools import ROOT
from tools.targets import LINUX_TARGETS, WHEEL_TARGETS, Target

VERSION: str = runpy.run_path(str(ROOT / "src/gpt2asm/_base/version.py"))["__version__"]
SDIST = f"gpt2asm-{VERSION}.tar.gz"
LIBRARY = "gpt2asm/_host/libgpt2asm.so"


def wheel_name(target: Target) -> str:
    return f"gpt2asm-{VERSION}-py3-none-{target.tag}.whl"


def target_of(wheel: Path) -> Target:
    """Return the platform that `wheel` is for."""
    for target in WHEEL_TARGETS:
        if wheel.name == wheel_name(target) and wheel.is_file():
            return target
    sys.exit(f"{wheel} is not a wheel of gpt2asm {VERSION}")


def check_tag(tag: str) -> None:
    if tag != f"v{VERSION}":
        sys.exit(f"The tag is {tag}, but the version is {VERSION}, which needs the tag v{VERSION}")


def check_names(what: str, found: Iterable[str], expected: Iterable[str]) -> None:
    """Exit unless `what` holds exactly the expected names."""
    found, expected = set(found), set(expected)
    faults = [f"lacks {name}" for name in sorted(expected - found)]
    faults += [f"should not have {name}" for name in sorted(found - expected)]
    if faults:
        sys.exit(f"{what} {' and '.join(faults)}")


def check_complete(dist: Path) -> None:
    """Exit unless `dist` holds the sdist, every wheel and nothing else."""
    check_names(str(dist), (path.name for path in dist.glob("*")), [SDIST, *map(wheel_name, WHEEL_TARGETS)])


def adopt(wheelhouse: Path, dist: Path) -> None:
    """Replace the manylinux wheels in `dist` with cibuildwheel's, if their libraries are the same."""
    names = [wheel_name(target) for target in LINUX_TARGETS.values()]
    check_complete(dist)
    check_names(str(wheelhouse), (path.name for path in wheelhouse.glob("*")), names)
    for name in names:
        with zipfile.ZipFile(wheelhouse / name) as theirs, zipfile.ZipFile(dist / name) as ours:
            if theirs.read(LIBRARY) != ours.read(LIBRARY):
                sys.exit(f"The library in {wheelhouse / name} differs from the one in {dist / name}")
    for name in names:
        (dist / name).write_bytes((wheelhouse / name).read_bytes())
