"""A progress bar for long work."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Tick = Callable[[Any], object]  # advances a bar by an amount

_DELAY = 3  # seconds before a bar that was not asked for shows


def unwatched(_: float) -> None:
    """The `Tick` of work that has no bar."""


@contextmanager
def progress_bar(wanted: bool | None, total: int | None, unit: str) -> Iterator[Tick]:
    """Yield a function that advances a bar. With `wanted` None, it shows after a while and only to a person."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if wanted is None else wanted):
        yield unwatched
        return
    from tqdm import tqdm

    shown = "{desc}: {n:.1f} [{elapsed}]" if total is None else "{l_bar}{bar}| {n:,}/{total:,} [{elapsed}<{remaining}]"
    with tqdm(total=total, desc=unit, bar_format=shown, delay=0 if wanted else _DELAY, leave=bool(wanted)) as bar:
        yield bar.update
