"""Build the arm64 wheel and run it, or its tests, under qemu.

python -m tools.emulate test [PYTEST ARGUMENTS]
python -m tools.emulate run FOLDER [GPT2ASM ARGUMENTS | python ARGUMENTS]
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tools import ROOT, toolchain
from tools.cache import say
from tools.targets import MANYLINUX_ARM64
from tools.testing import PYTEST, install_wheel, leave_interrupts_to_children, requirements
from tools.testlib import build_test_library
from tools.wheels import build_wheel

SITE_PACKAGES = f"lib/{toolchain.PYTHON}/site-packages"
NO_TESTS = 5  # pytest's exit status when it selects nothing

# The oldest and the newest CPU, each with its share of the tests.
CPU_MARKERS = {"cortex-a53": "not real", "max": ""}

# What is not left to the native run. Unlike -m, -k can name a file as well as a marker: the model of
# throughput does not depend on the CPU, but it reads the arm64 library.
DEFAULT_MARKERS = "not slow and (same_bits or not real)"
DEFAULT_KEYWORDS = "not portable or test_throughput.py"


def create_environment(folder: Path, cpu: str) -> Path:
    """Make a virtual environment whose Python runs on an emulated `cpu`, and return that Python.

    It is a shell script that gives its own path as argv[0]. So it becomes `sys.executable`, and
    subprocesses are emulated too, with no help from the kernel's binfmt_misc.
    """
    prefix = toolchain.arm64_python()
    qemu = shlex.join(map(str, [toolchain.qemu(), "-cpu", cpu, "-L", prefix / toolchain.SYSROOT]))
    interpreter = shlex.quote(str(prefix / "bin" / toolchain.PYTHON))

    (folder / SITE_PACKAGES).mkdir(parents=True)
    (folder / SITE_PACKAGES / "dependencies.pth").write_text(f"{toolchain.arm64_packages(requirements())}\n")
    (folder / "pyvenv.cfg").write_text(f"home = {prefix / 'bin'}\ninclude-system-site-packages = false\n")
    python = folder / "bin/python"
    python.parent.mkdir()
    python.write_text(f'#!/bin/sh\nexec {qemu} -0 "$0" {interpreter} "$@"\n')
    python.chmod(0o755)
    return python


def install(wheel: Path, cpu: str) -> Path:
    """Install `wheel` into a new environment beside it, and return the environment's `bin` folder."""
    folder = wheel.parent / cpu
    python = create_environment(folder, cpu)
    site = folder / SITE_PACKAGES
    install_wheel(wheel, python, site)
    toolchain.byte_compile(site)
    return python.parent


def run(wheel: Path, folder: str, arguments: list[str]) -> int:
    """Run gpt2asm in `folder`, or Python if that is the first argument, and return its exit status."""
    scripts = install(wheel, os.environ.get("GPT2A_QEMU_CPU") or "max")
    program, *rest = arguments if arguments[:1] == ["python"] else ["gpt2asm", *arguments]
    leave_interrupts_to_children()
    return subprocess.call([scripts / program, *rest], cwd=folder)


def test(wheel: Path, arguments: list[str]) -> int:
    """Run pytest on each CPU at once, and return 0 if tests ran and all passed."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("-m")
    wanted, arguments = parser.parse_known_args(arguments)
    if wanted.m is None:
        wanted.m, arguments = DEFAULT_MARKERS, ["-k", DEFAULT_KEYWORDS, *arguments]
    chosen = os.environ.get("GPT2A_QEMU_CPU")
    shares = {chosen: ""} if chosen else CPU_MARKERS
    variables = {**os.environ, **build_test_library(MANYLINUX_ARM64, wheel.parent)}
    pythons = {cpu: install(wheel, cpu) / "python" for cpu in shares}

    leave_interrupts_to_children()
    runs: list[tuple[str, subprocess.Popen[bytes], Path]] = []
    for cpu, share in shares.items():
        markers = " and ".join(f"({part})" for part in (wanted.m, share) if part)
        command = [str(pythons[cpu]), *PYTEST, "-o", f"cache_dir=.pytest_cache/{cpu}", "-m", markers]
        log = wheel.parent / f"{cpu}.log"
        with log.open("wb") as file:
            output = file if runs else None  # the first run has the terminal; the others' output waits
            process = subprocess.Popen(
                [*command, *arguments], env={**variables, "GPT2A_QEMU_CPU": cpu}, stdout=output, stderr=output
            )
        runs.append((cpu, process, log))

    statuses = set()
    for cpu, process, log in runs:
        say(f"Tests on qemu's {cpu}")
        statuses.add(process.wait())
        sys.stdout.buffer.write(log.read_bytes())
        sys.stdout.flush()
    return 0 if statuses - {NO_TESTS} == {0} else 1


def main() -> int:
    action, *arguments = sys.argv[1:]
    with tempfile.TemporaryDirectory(prefix="gpt2asm-") as scratch:
        wheel = build_wheel(MANYLINUX_ARM64, ROOT, Path(scratch))
        return test(wheel, arguments) if action == "test" else run(wheel, arguments[0], arguments[1:])


if __name__ == "__main__":
    sys.exit(main())
