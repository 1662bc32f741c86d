"""Sends a plan once, from one Locust process or from its workers, and writes the outcome.

Each of N senders takes every Nth step. A sender prepares and says "ready". When all have, the
coordinator says "start". Each then answers "sent" with its counts, or "failed".
"""

import atexit
import json
import sys
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gevent
import numpy as np
from gevent.event import AsyncResult, Event
from locust import User, events
from locust.runners import MasterRunner, WorkerRunner

from harvest.lab.runtime.generator import OUTCOME_FILE, PLAN_FILE
from harvest.lab.runtime.generator.pacing import Pacer

Plan = Mapping[str, np.ndarray]
# What one sender counted. Over all senders, numbers are added up and lists are joined.
Counts = dict[str, Any]
Send = Callable[[Pacer], Counts]

SECONDS_TO_TELL_A_SENDER = 0.02
SECONDS_BETWEEN_ROLL_CALLS = 0.5
FAILED = 1

_start_signal = AsyncResult()


def follow_plan(user: User, prepare: Callable[[Plan], Send]) -> None:
    """Send this user's share of the plan, and then wait for Locust to quit.

    `prepare` does whatever is slow before the clock starts, and returns the function that sends.
    """
    runner: Any = user.environment.runner
    try:
        plan = dict(np.load(PLAN_FILE))
        send = prepare(plan)
        deadlines = plan["times"].tolist()
        runner.send_message("ready")
        start, senders = _start_signal.get()
        first_step = max(runner.worker_index, 0)
        pacer = Pacer(deadlines, range(first_step, len(deadlines), senders), start)
        counts = send(pacer)
        runner.send_message("sent", counts | {"lags": pacer.lags})
    except Exception:
        # Locust would log the error and start the task again.
        traceback.print_exc()
        runner.send_message("failed")
    Event().wait()


class _Coordinator:
    """The one party that starts the senders together, gathers their counts and ends Locust."""

    def __init__(self, environment: Any) -> None:
        self.environment = environment
        self.runner = environment.runner
        self.senders = environment.parsed_options.num_users
        self.ready = 0
        self.start = 0.0
        self.results: list[Counts] = []
        self.runner.register_message("ready", self._on_ready)
        self.runner.register_message("sent", self._on_sent)
        self.runner.register_message("failed", lambda **_: self._end(FAILED))

    def _on_ready(self, **_: Any) -> None:
        self.ready += 1
        if self.ready < self.senders:
            return
        self.start = time.time() + SECONDS_TO_TELL_A_SENDER * self.senders
        self.runner.send_message("start", (self.start, self.senders))
        if isinstance(self.runner, MasterRunner):
            gevent.spawn(self._watch_workers)

    def _on_sent(self, msg: Any, **_: Any) -> None:
        self.results.append(msg.data)
        if len(self.results) < self.senders:
            return
        try:
            Path(OUTCOME_FILE).write_text(json.dumps(self._outcome()))
        except OSError:
            self._end(FAILED)
            raise
        self._end(0)

    def _outcome(self) -> Counts:
        total, *others = self.results
        for counts in others:
            total = {name: total[name] + counts[name] for name in total}
        lags = total.pop("lags")
        return {
            "started": self.start,
            "lag_p99": float(np.quantile(lags, 0.99)),
            "lag_max": max(lags),
            **total,
        }

    def _watch_workers(self) -> None:
        while self.runner.worker_count == self.senders:
            gevent.sleep(SECONDS_BETWEEN_ROLL_CALLS)
        if len(self.results) < self.senders:
            # Last of all, since the harness quotes the end of the output.
            atexit.register(print, "A Locust worker went away.", file=sys.stderr)
            self._end(FAILED)

    def _end(self, status: int) -> None:
        self.environment.process_exit_code = status
        gevent.spawn(self.runner.quit)


def _take_roles(environment: Any, **_: Any) -> None:
    """A master coordinates and a worker sends. A Locust that runs alone does both."""
    runner = environment.runner
    if not isinstance(runner, MasterRunner):
        runner.register_message("start", lambda msg, **_: _start_signal.set(msg.data))
    if not isinstance(runner, WorkerRunner):
        _Coordinator(environment)


events.init.add_listener(_take_roles)
