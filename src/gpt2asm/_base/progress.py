"""A progress bar, for a terminal only."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(title: str, total: int, unit: str) -> Iterator[Callable[[], object]]:
    """Give a function to call `total` times. It draws a bar if standard error is a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda: None
        return
    from tqdm import tqdm

    with tqdm(desc=title, total=total, unit=unit, leave=False) as bar:
        yield bar.update


@contextmanager
def share_bar(title: str, share: Callable[[], float | None], unit: str) -> Iterator[Callable[[int], object]]:
    """Give a function to call with the count so far. A terminal also shows the share and time left."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda _: None
        return
    from tqdm import tqdm

    start = share()  # A resumed run starts part of the way through, which says nothing of its speed.
    known = "" if start is None else "{percentage:5.1f}%|{bar}| {remaining} left, "
    layout = f"{title}: {known}{{elapsed}} gone, {{desc}}"
    with tqdm(
        total=1.0,
        initial=start or 0,
        bar_format=layout,
        leave=False,
        miniters=0,
        smoothing=0,
        desc=f"0 {unit}",
    ) as bar:

        def show(count: int) -> None:
            bar.set_description_str(f"{count:,} {unit}", refresh=False)
            bar.update(min(share() or 0, 1.0) - bar.n)

        yield show
