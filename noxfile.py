"""The project's chores. `nox` runs lint, types and the tests; `nox --list` shows the rest."""

import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent))

from tools.cache import environment

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "none"  # tools.cache keeps environments that concurrent runs can share

LINUX = sys.platform == "linux"  # the cross builds and qemu need it
PROJECT = nox.project.load_toml("pyproject.toml")


def group(name: str) -> tuple[str, ...]:
    """Return the requirements in one of pyproject.toml's dependency groups."""
    return nox.project.dependency_groups(PROJECT, name)


def run_tool(session: nox.Session, module: str, *arguments: str) -> None:
    """Run a module of tools/ in an environment with the pinned build tools."""
    session.run(environment("tools", group("tools")) / "python", "-m", f"tools.{module}", *arguments)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, formatting and types."""
    scripts = environment("lint", [*group("lint"), *PROJECT["project"]["dependencies"]])
    session.run(scripts / "ruff", "check")
    session.run(scripts / "ruff", "format", "--check")
    session.run(scripts / "mypy")


@nox.session(default=LINUX)
def wheels(session: nox.Session) -> None:
    """Write the sdist and the wheels into dist/."""
    run_tool(session, "wheels")


@nox.session(name="test-native")
def test_native(session: nox.Session) -> None:
    """Test this machine's wheel on every backend that its CPU has. Arguments after -- go to pytest."""
    run_tool(session, "native", *session.posargs)


@nox.session(name="test-qemu", default=LINUX)
def test_qemu(session: nox.Session) -> None:
    """Test the arm64 wheel under qemu. Arguments after -- go to pytest."""
    run_tool(session, "emulate", "test", *session.posargs)


@nox.session(name="run-qemu", default=False)
def run_qemu(session: nox.Session) -> None:
    """Run `gpt2asm ARGS`, or `python ARGS`, from the arm64 wheel under qemu."""
    run_tool(session, "emulate", "run", session.invoked_from, *session.posargs)
