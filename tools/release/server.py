"""A server on loopback that lasts as long as a `with` block."""

import contextlib
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

LOOPBACK = "127.0.0.1"
SECONDS_TO_START = 60


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


@contextlib.contextmanager
def serving(command: Callable[[int], Sequence[str | Path]], log: Path) -> Iterator[str]:
    """Start `command(port)` on a free port, yield its URL once it listens, and stop it come what may."""
    with socket.create_server((LOOPBACK, 0)) as placeholder:
        port = placeholder.getsockname()[1]
    with log.open("wb") as output, subprocess.Popen(command(port), stdout=output, stderr=output) as server:
        try:
            deadline = time.monotonic() + SECONDS_TO_START
            while not _listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{log.read_text()}The server did not start")
                time.sleep(0.05)
            yield f"http://{LOOPBACK}:{port}/"
        finally:
            server.kill()
