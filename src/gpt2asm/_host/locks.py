"""Locks that survive a fork, a re-entrant call and Ctrl-C."""

from __future__ import annotations

import functools
import os
import threading
from contextlib import AbstractContextManager
from typing import Any

from gpt2asm._base.errors import InputError

_forks: list[None] = []
os.register_at_fork(after_in_child=functools.partial(_forks.append, None))


def this_process() -> tuple[int, int]:
    """Differs from that of every ancestor, even if its id has been reused or the fork was made in C."""
    return os.getpid(), len(_forks)


class Turns:
    """One lock in each process, since a child has none of the threads that may hold its parent's."""

    def __init__(self) -> None:
        self._locks: dict[tuple[int, int], Any] = {}

    def lock(self) -> AbstractContextManager[object]:
        """The lock to enter. It is a built-in one, so Ctrl-C cannot come between it and its `with` block."""
        process = this_process()
        lock: Any = self._locks.get(process) or self._locks.setdefault(process, threading.RLock())
        if lock._is_owned():
            raise InputError("this thread is already in a call on the model: use it after that call returns")
        return lock  # type: ignore[no-any-return]


def renew_property_locks(kind: type) -> None:
    """Free a class's cached properties, each of which has a lock before Python 3.12. For a forked child."""
    for member in vars(kind).values():
        if isinstance(member, functools.cached_property) and "lock" in vars(member):
            vars(member)["lock"] = threading.RLock()
