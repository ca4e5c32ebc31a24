"""The CPU time that Linux's control groups allow this process."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_QUOTA_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def quotas(process: Path = Path("/proc/self")) -> Iterator[int]:
    """Each quota on a process's group or on one above it, in cores, rounded up."""
    with suppress(OSError, ValueError):  # A sandbox may hide /proc.
        for folder, files in _groups(process):
            with suppress(OSError, ValueError):  # Without a quota, the file is absent or says "max" or -1.
                quota, period = (int(word) for file in files for word in (folder / file).read_text().split())
                if quota > 0 and period > 0:
                    yield -(-quota // period)


def _groups(process: Path) -> Iterator[tuple[Path, list[str]]]:
    """The folder of each group that may limit the process, and the files that hold its quota and period."""
    memberships = {}
    for line in _lines(process / "cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            memberships["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines(process / "mountinfo"):
        mount, _, system = line.partition(" - ")
        kind = system.partition(" ")[0]
        if kind in memberships:
            root, point = mount.split(" ")[3:5]  # A container may see only the tree below `root`.
            for group in (memberships[kind], *memberships[kind].parents):
                if group.is_relative_to(root):
                    yield Path(point, group.relative_to(root)), _QUOTA_FILES[kind]


def _lines(path: Path) -> list[str]:
    return os.fsdecode(path.read_bytes()).splitlines()
