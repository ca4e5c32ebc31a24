"""Marks for the tests that need something which Windows lacks."""

import importlib
import os
import sys

import pytest

WINDOWS = sys.platform == "win32"
resource = None if WINDOWS else importlib.import_module("resource")


def _needs(what):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows has no {what}")


needs_fork = _needs("fork")
needs_signals = _needs("POSIX signals")
needs_limits = _needs("resource limits")
needs_fifos = _needs("named pipes or devices among its files")
needs_links = _needs("symbolic links without a privilege, and Wine makes none")
needs_permissions = _needs("POSIX permissions")
needs_holes = _needs("holes in files unless they are asked for")
needs_unlinking = _needs("way to remove, replace or shorten a file that is open or mapped")
needs_flock = _needs("flock")
needs_sh = _needs("POSIX shell")
only_windows = pytest.mark.skipif(not WINDOWS, reason="only for Windows")


def link(path, target):
    """Make a symbolic link to a file, or on Windows a hard one. `target` may be relative to its folder."""
    if WINDOWS:
        os.link(path.parent / target, path)
    else:
        path.symlink_to(target)
