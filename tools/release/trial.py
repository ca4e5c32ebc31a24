"""Install a finished wheel with pip on its real platform, and run the tests on it."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tools import ROOT
from tools.cache import SCRIPTS
from tools.release.guards import target_of
from tools.testing import PYTEST, leave_interrupts_to_children, requirements
from tools.testlib import build_test_library

ALPINE = "python:3.12-alpine"


def _steps(python: str, environment: Path, wheel: Path, arguments: Sequence[str]) -> list[list[str]]:
    """Return the commands of the trial."""
    scripts = environment / SCRIPTS
    steps: list[list[str | Path]] = [
        [python, "-m", "venv", environment],
        [scripts / "pip", "install", "--quiet", "--only-binary=:all:", wheel, *requirements()],
        [scripts / "gpt2asm", "check"],
        [scripts / "python", *PYTEST, *arguments],
    ]
    return [list(map(str, step)) for step in steps]


def try_wheel(wheel: Path, arguments: Sequence[str]) -> int:
    """Run `gpt2asm check` and `pytest ARGUMENTS` on `wheel`, in Alpine for musl. Return the status."""
    target, wheel = target_of(wheel), wheel.resolve()
    with tempfile.TemporaryDirectory(prefix="gpt2asm-") as scratch:
        variables = build_test_library(target, Path(scratch))
        if target.tag.startswith("musllinux"):
            # The test library is freestanding, so the host can build it. The host's LLVM cannot run there.
            mounts = [f"--volume={path}:{path}:ro" for path in (ROOT, wheel, scratch)]
            # The checkout is read-only there, and without --init pytest would be process 1, which is deaf
            # to most signals.
            settings = ["--env=GPT2A_TEST_NATIVE", "--env=HYPOTHESIS_STORAGE_DIRECTORY=/opt/hypothesis"]
            options = ["--rm", "--init", f"--workdir={ROOT}", *settings, *mounts]
            steps = _steps("python", Path("/opt/trial"), wheel, ["-o", "cache_dir=/opt/cache", *arguments])
            commands = [["docker", "run", *options, ALPINE, "sh", "-c", " && ".join(map(shlex.join, steps))]]
        else:
            commands = _steps(sys.executable, Path(scratch, "trial"), wheel, arguments)
        leave_interrupts_to_children()
        statuses = (
            subprocess.call(command, cwd=ROOT, env={**os.environ, **variables}) for command in commands
        )
        return next(filter(None, statuses), 0)
