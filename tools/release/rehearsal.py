"""All of a release that can run on one Linux machine, with an index on loopback in the place of PyPI."""

import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import rattler

from tools import ROOT, toolchain, wheels
from tools.cache import cached, call, say
from tools.release import guards
from tools.release.server import LOOPBACK, serving
from tools.targets import LINUX_TARGETS, WHEEL_TARGETS, Target

ACTIONLINT = ["actionlint==1.7.12"]
SCRIPTS = Path(sys.executable).parent
PIP = (sys.executable, "-m", "pip")
# With no settings, pip knows of no index but the one that it is given.
BARE = ("env", f"PIP_CONFIG_FILE={os.devnull}")
BARE_OPTIONS = ("--isolated", "--disable-pip-version-check", "--no-cache-dir")


def check_workflows() -> None:
    say("Checking the workflows with actionlint and zizmor")
    workflows = sorted(ROOT.glob(".github/workflows/*.yml"))
    prefix = cached("actionlint", ACTIONLINT, lambda folder: toolchain.conda_install(folder, ACTIONLINT))
    call(prefix / "bin/actionlint", *workflows)
    call(SCRIPTS / "zizmor", "--offline", "--strict-collection", "--persona=pedantic", *workflows)


def check_builds() -> None:
    """Compare cibuildwheel's list with ours, since it accepts a selector that matches nothing."""
    say("Checking cibuildwheel's list of builds")
    for machine in LINUX_TARGETS:
        command = [str(SCRIPTS / "cibuildwheel"), "--print-build-identifiers", "--platform=linux"]
        found = subprocess.check_output([*command, f"--archs={machine}"], cwd=ROOT, text=True).split()
        guards.check_names("cibuildwheel's list", found, [f"cp312-manylinux_{machine}"])


def check_llvm() -> None:
    """Exit unless each kind of Linux runner can install LLVM."""
    for subdir in rattler.Subdir("linux-64"), rattler.Subdir("linux-aarch64"):
        (lld,) = (record for record in toolchain.find_llvm(subdir) if record.name.normalized == "lld")
        say(f"conda-forge has LLVM {lld.version} for {subdir}")


def platform_options(target: Target) -> list[str]:
    """Return what makes pip choose for `target`. On Linux, pip must be told each older tag too."""
    machine = target.triple.partition("-")[0]
    if target.tag.startswith("manylinux"):
        systems = ["manylinux2014", *(f"manylinux_2_{n}" for n in range(17, toolchain.GLIBC_MINOR + 1))]
    elif target.tag.startswith("musllinux"):
        systems = ["musllinux_1_1", "musllinux_1_2"]
    else:
        return [f"--platform={target.tag}"]
    return [f"--platform={system}_{machine}" for system in systems]


def check_choice(target: Target, index: str, folder: Path) -> None:
    """Exit unless pip takes the wheel for `target` from `index`, and finds wheels of all that it needs."""
    say(f"Checking pip's choice, and the dependencies, for {target.tag}")
    options = ["--only-binary=:all:", *platform_options(target), "--dest", str(folder)]
    call(*BARE, *PIP, *BARE_OPTIONS, "download", *options, "--no-deps", "--index-url", index, "gpt2asm")
    (wheel,) = folder.iterdir()
    guards.check_names("pip's choice", [wheel.name], [guards.wheel_name(target)])
    call(*PIP, "download", *options, wheel, *target.own_requirements)


def check_install(target: Target, index: str, folder: Path) -> None:
    """Install gpt2asm from `index` into a new environment, and run its check."""
    say(f"Installing gpt2asm from {index}")
    report = folder / "report.json"
    call(sys.executable, "-m", "venv", folder)
    call(*BARE, folder / "bin/pip", *BARE_OPTIONS, "install", "--report", report, "-i", index, "gpt2asm")
    (chosen,) = (item for item in json.loads(report.read_bytes())["install"] if item["requested"])
    name = chosen["download_info"]["url"].rpartition("/")[2]
    guards.check_names("pip's choice", [name], [guards.wheel_name(target)])
    say("Running gpt2asm check")
    call(folder / "bin/gpt2asm", "check")


def check_publication(dist: Path, scratch: Path) -> None:
    """Upload `dist` to an index that holds only this machine's dependencies, and use it as pip would."""
    native = LINUX_TARGETS[platform.machine()]
    packages = scratch / "packages"
    call(*PIP, "download", "--only-binary=:all:", "--dest", packages, dist / guards.wheel_name(native))
    (packages / guards.wheel_name(native)).unlink()

    def pypiserver(port: int) -> list[str | Path]:
        options = [f"--host={LOOPBACK}", f"--port={port}", "--authenticate=.", "--passwords=."]
        return [SCRIPTS / "pypi-server", "run", *options, "--disable-fallback", packages]

    with serving(pypiserver, scratch / "server.log") as url:
        say(f"Uploading to {url}")
        login = ["--non-interactive", "--username=rehearsal", "--password=rehearsal"]
        call(SCRIPTS / "twine", "upload", *login, f"--repository-url={url}", *sorted(dist.iterdir()))
        check_install(native, f"{url}simple/", scratch / "environment")
        for target in WHEEL_TARGETS:
            if target is not native:
                check_choice(target, f"{url}simple/", scratch / target.tag)


def rehearse() -> None:
    # By default this signal ends Python at once, which would leave the server running.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated"))
    check_workflows()
    check_builds()
    wheels.main()
    guards.check_complete(wheels.DIST)
    with tempfile.TemporaryDirectory(prefix="gpt2asm-") as scratch:
        check_publication(wheels.DIST, Path(scratch))
    check_llvm()
    say("The rehearsal passed")
