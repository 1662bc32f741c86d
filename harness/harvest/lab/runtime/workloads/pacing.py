"""Open-loop pacing. Locust's own wait times start when a response arrives, so they slow down."""

import gc
import time
from collections.abc import Iterator
from pathlib import Path

import gevent


class Pacer:
    """Releases each of its steps at its deadline after `start`, and records how late that was."""

    def __init__(self, deadlines: list[float], steps: range, start: float) -> None:
        self.deadlines, self.steps, self.start = deadlines, steps, start
        self.lags: list[float] = []

    def __iter__(self) -> Iterator[int]:
        # Only the newest garbage is collected, and often: a long collection stalls the schedule.
        gc.freeze()
        gc.set_threshold(5000, 10**9)
        start, next_report = time.monotonic() + self.start - time.time(), 0.0
        for step in self.steps:
            if (early := start + self.deadlines[step] - time.monotonic()) > 0:
                gevent.sleep(early)
            elapsed = time.monotonic() - start
            self.lags.append(elapsed - self.deadlines[step])
            if elapsed > next_report and self.steps.start == 0:
                Path("progress").write_text(str(step / len(self.deadlines)))
                next_report = elapsed + 0.5
            yield step
