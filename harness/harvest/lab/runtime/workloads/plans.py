"""Sends plan.npz once, from one Locust process or from its workers, and writes load.json.

Each sender takes every Nth step. They start together, when the last is ready.
"""

import atexit
import json
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gevent
import numpy as np
from gevent.event import AsyncResult
from locust import User, events
from locust.runners import MasterRunner, WorkerRunner

from harvest.lab.runtime.workloads.pacing import Pacer

# A workload prepares from the plan, and gives what sends it. That returns counts, or lists.
Send = Callable[[Pacer], dict[str, Any]]

_START = AsyncResult()


def follow_plan(user: User, prepare: Callable[[dict[str, Any]], Send]) -> None:
    runner: Any = user.environment.runner
    try:
        plan = dict(np.load("plan.npz"))
        send, deadlines = prepare(plan), plan["times"].tolist()
        runner.send_message("ready")
        start, senders = _START.get()
        pacer = Pacer(deadlines, range(max(runner.worker_index, 0), len(deadlines), senders), start)
        runner.send_message("sent", send(pacer) | {"lags": pacer.lags})
    except Exception:
        # Locust would log the error and start the task again.
        traceback.print_exc()
        runner.send_message("failed")
    gevent.sleep(3600)


class _Coordinator:
    def __init__(self, environment: Any) -> None:
        self.environment, self.runner = environment, environment.runner
        self.senders = environment.parsed_options.num_users
        self.ready, self.start, self.results = 0, 0.0, list[dict[str, Any]]()
        self.runner.register_message("ready", self._on_ready)
        self.runner.register_message("sent", self._on_sent)
        self.runner.register_message("failed", lambda **_: self._end(1))

    def _on_ready(self, **_: Any) -> None:
        self.ready += 1
        if self.ready == self.senders:
            self.start = time.time() + 0.02 * self.senders
            self.runner.send_message("start", (self.start, self.senders))
            if isinstance(self.runner, MasterRunner):
                gevent.spawn(self._watch_workers)

    def _on_sent(self, msg: Any, **_: Any) -> None:
        self.results.append(msg.data)
        if len(self.results) == self.senders:
            first, *others = self.results
            total = {name: sum((own[name] for own in others), first[name]) for name in first}
            lags = total.pop("lags")
            lag = {"lag_p99": float(np.quantile(lags, 0.99)), "lag_max": max(lags)}
            try:
                Path("load.json").write_text(json.dumps({"started": self.start} | lag | total))
            except OSError:
                self._end(1)
                raise
            self._end(0)

    def _watch_workers(self) -> None:
        while self.runner.worker_count == self.senders:
            gevent.sleep(0.5)
        if len(self.results) < self.senders:
            # Last of all, since the harness quotes the end of the output.
            atexit.register(print, "A Locust worker went away.", file=sys.stderr)
            self._end(1)

    def _end(self, status: int) -> None:
        self.environment.process_exit_code = status
        gevent.spawn(self.runner.quit)


def _join(environment: Any, **_: Any) -> None:
    if not isinstance(environment.runner, MasterRunner):
        environment.runner.register_message("start", lambda msg, **_: _START.set(msg.data))
    if not isinstance(environment.runner, WorkerRunner):
        _Coordinator(environment)


events.init.add_listener(_join)
