"""List the packed weights that are kept for a quick start, or remove them."""

from __future__ import annotations

import argparse
import os

from gpt2asm._base.terminal import emit
from gpt2asm._cli.common import note


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="remove them; each is rebuilt when next needed")


def run(options: argparse.Namespace) -> None:
    from gpt2asm import _cache

    listings = _cache.clear() if options.clear else _cache.entries()
    for listing in listings:
        emit(os.fsencode(f"{listing.size / 1e6:9,.1f} MB  {listing.description}\n"))
    total = sum(listing.size for listing in listings)
    note(f"{total / 1e6:,.1f} MB {'removed from' if options.clear else 'in'} {_cache.cache_folder()}")
