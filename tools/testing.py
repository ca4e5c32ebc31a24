"""What the native and the emulated test runs share."""

import signal
from pathlib import Path

import installer
import tomli
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelFile

from tools import ROOT

# A signal's handler would never run while the assembly hangs, so a thread keeps the time.
TIMEOUT = ("-p", "pytest_timeout", "--timeout=600", "--timeout-method=thread")
PYTEST = ("-m", "pytest", *TIMEOUT, "-p", "tools.skip_summary", "-rfE")


def requirements() -> list[str]:
    """Return what the package and its tests need."""
    project = tomli.loads((ROOT / "pyproject.toml").read_text())
    return [*project["project"]["dependencies"], *project["dependency-groups"]["test"]]


def install_wheel(wheel: Path, python: Path, site: Path) -> None:
    """Put the package in `site`, and its command beside `python`."""
    scheme = {"purelib": str(site), "platlib": str(site), "scripts": str(python.parent)}
    with WheelFile.open(wheel) as source:
        installer.install(source, SchemeDictionaryDestination(scheme, str(python), "posix"), {})


def leave_interrupts_to_children() -> None:
    """Let Ctrl-C stop only the programs that we start, so that they have time to end in their own way."""
    signal.signal(signal.SIGINT, lambda *_: None)  # unlike SIG_IGN, a handler is not inherited
