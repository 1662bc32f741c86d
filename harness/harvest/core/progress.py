"""Progress on stderr: a bar on a terminal, plain lines in a log, and nothing until switched on."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

SECONDS_BETWEEN_LINES = 15

console = Console(stderr=True, quiet=True, markup=False, highlight=False)


@contextmanager
def task(label: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the fraction done."""
    if console.is_terminal:
        columns = TextColumn(label, markup=False), BarColumn(), TimeElapsedColumn()
        with Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
            step = bar.add_task(label, total=None)
            yield lambda done: bar.update(step, total=1, completed=done)
        return

    last_line = time.monotonic()

    def advance(done: float) -> None:
        nonlocal last_line
        if time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            console.print(f"{label}: {done:.0%}", soft_wrap=True)

    yield advance
