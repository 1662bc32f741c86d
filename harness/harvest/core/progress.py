"""This module shows progress on stderr: a bar on a terminal, and plain lines in a log.

It shows nothing until the command line switches `console` on, so the Python API is silent.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

SECONDS_BETWEEN_LINES = 15
REDRAWS_PER_SECOND = 4

# A function that takes the fraction of a task that is done.
Advance = Callable[[float], None]

console = Console(stderr=True, quiet=True, markup=False, highlight=False)


def task(label: str) -> AbstractContextManager[Advance]:
    """Show that the block is running. It is given a function to report the fraction done."""
    return _as_bar(label) if console.is_terminal else _as_lines(label)


@contextmanager
def _as_bar(label: str) -> Iterator[Advance]:
    with Progress(
        TextColumn(label, markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=REDRAWS_PER_SECOND,
    ) as bar:
        # The bar pulses until the first report gives it a total.
        step = bar.add_task(label, total=None)
        yield lambda done: bar.update(step, total=1, completed=done)


@contextmanager
def _as_lines(label: str) -> Iterator[Advance]:
    last_printed = time.monotonic()

    def advance(done: float) -> None:
        nonlocal last_printed
        if time.monotonic() - last_printed > SECONDS_BETWEEN_LINES:
            last_printed = time.monotonic()
            console.print(f"{label}: {done:.0%}", soft_wrap=True)

    yield advance
