"""Taking turns to build an entry, so that processes and threads that start together do the work once.

A lock only saves work. Entries are replaced atomically, so they are sound even if two builders overlap.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpt2asm._base.terminal import one_line
from gpt2asm._host.atomic import remove_lock

_NO_LOCK = (OSError, NotImplementedError)  # The folder is read-only, or its file system has no locks.
_POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 600  # A holder may be suspended, or on a machine that has lost its network.


@contextmanager
def turn(lock: Path, subject: str) -> Iterator[None]:
    """Wait for a lock, and hold it. If it cannot be had, go on without it."""
    with ExitStack() as stack:
        with suppress(*_NO_LOCK):
            deadline = time.monotonic() + _PATIENCE_SECONDS
            if not _take(lock, stack):
                _announce(subject)
                while not _take(lock, stack) and time.monotonic() < deadline:
                    time.sleep(_POLL_SECONDS)
        yield


def remove_if_free(lock: Path) -> None:
    """Remove a lock's file if its holder was killed."""
    with suppress(*_NO_LOCK), ExitStack() as stack:
        _take(lock, stack)


def _take(lock: Path, stack: ExitStack) -> bool:
    """Take a lock if it is free. Closing the stack removes its file, and then releases it."""
    from filelock import FileLock, Timeout  # It is slow to import, and a warm start takes no lock.

    try:
        stack.enter_context(FileLock(lock, timeout=0, fallback_to_soft=False))
    except Timeout:
        return False
    except _NO_LOCK:
        remove_lock(lock)  # The attempt may have created it.
        raise
    stack.callback(remove_lock, lock)
    return True


def _announce(subject: str) -> None:
    with suppress(OSError, ValueError):  # A closed standard error is no reason to stop waiting.
        if sys.stderr and sys.stderr.isatty():
            print(one_line(f"waiting for another load to prepare {subject}"), file=sys.stderr, flush=True)
