"""What the nox sessions call: fetching the toolchain, building wheels and testing them."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
