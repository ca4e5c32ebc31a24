"""Build this machine's wheel and run the tests on it.

python -m tools.native [PYTEST ARGUMENTS]
"""

import os
import platform
import subprocess
import sys
import tempfile
import venv
from collections.abc import Sequence
from pathlib import Path

from tools import ROOT
from tools.cache import environment
from tools.targets import LINUX_TARGETS, MACOS_ARM64
from tools.testing import PYTEST, install_wheel, leave_interrupts_to_children, requirements
from tools.testlib import build_test_library
from tools.wheels import build_sdist, build_system_wheel, build_wheel

SITE_PACKAGES = "lib/python*/site-packages"


def install(wheel: Path, extras: Sequence[str] = ()) -> Path:
    """Install `wheel` into a new environment beside it, and return the environment's Python."""
    folder = wheel.parent / "native"
    venv.create(folder, symlinks=True)
    (site,) = folder.glob(SITE_PACKAGES)
    (dependencies,) = environment("test", [*requirements(), *extras]).parent.glob(SITE_PACKAGES)
    (site / "dependencies.pth").write_text(f"{dependencies}\n")
    install_wheel(wheel, folder / "bin/python", site)
    return folder / "bin/python"


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="gpt2asm-") as scratch:
        folder = Path(scratch)
        if platform.system() == "Darwin":
            target = MACOS_ARM64
            wheel = build_system_wheel(ROOT, folder)
        else:
            target = LINUX_TARGETS[platform.machine()]
            wheel = build_wheel(target, ROOT, folder)
        variables = {
            **os.environ,
            **build_test_library(target, folder),
            "GPT2A_TEST_WHEEL": str(wheel),
            "GPT2A_TEST_SDIST": str(build_sdist(folder)),
        }
        python = install(wheel)
        leave_interrupts_to_children()
        return subprocess.call([str(python), *PYTEST, *sys.argv[1:]], env=variables)


if __name__ == "__main__":
    sys.exit(main())
