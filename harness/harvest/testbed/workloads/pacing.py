"""Open-loop pacing. Locust's own wait times start when a response arrives, so they slow down."""

import gc
import json
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gevent
import numpy as np
from locust import User


class Pacer:
    """Releases each step at its absolute deadline, and records how late that was."""

    def __init__(self, deadlines: list[float]) -> None:
        self.deadlines = deadlines
        self.lags: list[float] = []
        self.started = 0.0

    def __iter__(self) -> Iterator[int]:
        # Collections over thousands of waiting greenlets would stall the schedule.
        gc.freeze()
        gc.set_threshold(200_000)
        self.started, start, next_report = time.time(), time.monotonic(), 0.0
        for step, deadline in enumerate(self.deadlines):
            if (early := start + deadline - time.monotonic()) > 0:
                gevent.sleep(early)
            elapsed = time.monotonic() - start
            self.lags.append(elapsed - deadline)
            if elapsed > next_report:
                Path("progress").write_text(str(step / len(self.deadlines)))
                next_report = elapsed + 0.5
            yield step


def follow_plan(user: User, send: Callable[[dict[str, Any], Pacer], dict[str, Any]]) -> None:
    """Send plan.npz once, write the results to load.json, and end Locust."""
    try:
        plan = dict(np.load("plan.npz"))
        pacer = Pacer(plan["times"].tolist())
        results = send(plan, pacer)
        lag = {"lag_p99": float(np.quantile(pacer.lags, 0.99)), "lag_max": max(pacer.lags)}
        Path("load.json").write_text(json.dumps({"started": pacer.started} | lag | results))
        user.environment.process_exit_code = 0
    except Exception:
        # Locust would log the error and start the task again.
        traceback.print_exc()
        user.environment.process_exit_code = 1
    assert user.environment.runner
    gevent.spawn(user.environment.runner.quit)
    gevent.sleep(60)
