"""What the nox sessions call: fetching the toolchain, building wheels and running them under qemu."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
