"""Open-loop pacing, which sends on schedule however slowly the server answers.

Locust's own wait times start when a response arrives, so a slow server would get less load.
"""

import gc
import time
from collections.abc import Iterator
from pathlib import Path

import gevent

from harvest.lab.runtime.generator import PROGRESS_FILE

SECONDS_BETWEEN_REPORTS = 0.5
# A long garbage collection would stall the schedule, so only the youngest objects are collected.
YOUNG_THRESHOLD = 5000
OLD_THRESHOLD = 10**9


class Pacer:
    """An iterable that releases each of its steps at its deadline, and records how late that was.

    `deadlines` are seconds after `start`, a Unix time. `steps` are this sender's share of them.
    """

    def __init__(self, deadlines: list[float], steps: range, start: float) -> None:
        self.deadlines = deadlines
        self.steps = steps
        self.start = start
        self.lags: list[float] = []

    def __iter__(self) -> Iterator[int]:
        gc.freeze()
        gc.set_threshold(YOUNG_THRESHOLD, OLD_THRESHOLD)
        start = time.monotonic() + self.start - time.time()
        is_first_sender = self.steps.start == 0
        next_report = 0.0
        for step in self.steps:
            early = start + self.deadlines[step] - time.monotonic()
            if early > 0:
                gevent.sleep(early)
            elapsed = time.monotonic() - start
            self.lags.append(elapsed - self.deadlines[step])
            if is_first_sender and elapsed > next_report:
                Path(PROGRESS_FILE).write_text(str(step / len(self.deadlines)))
                next_report = elapsed + SECONDS_BETWEEN_REPORTS
            yield step
