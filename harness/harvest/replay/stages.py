"""The setting in which one server is simulated while its models are on trial."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from harvest.arrays import Floats
from harvest.policies.programs import Program
from harvest.replay import engine
from harvest.replay.incidents import Incidents, no_windows
from harvest.replay.models import ServerModel
from harvest.replay.timeline import spread_over_seconds


class ServerLog(NamedTuple):
    """One server's answered attempts, in order of start."""

    start: Floats
    end: Floats
    kind: np.ndarray


@dataclass(frozen=True)
class Stage:
    """One simulation's luck, which every model of the server meets alike.

    A policy that follows load sends less to a server that is holding a slow request. So the
    server on trial, number 0, has neighbours here, which answer in times that they logged.
    It would do the work of its logged attempt `source`, plus a `wait`, for each request.
    `others` are the ends of all other requests, if the log's clock blurs them together.
    """

    start: Floats
    kind: np.ndarray
    source: np.ndarray
    wait: Floats
    neighbours: Floats
    program: Program
    workers: int
    others: Floats | None

    def serve(
        self, model: ServerModel, work: Floats, incidents: Incidents, most_open: int
    ) -> ServerLog | None:
        """The log that the server would have written, or None if it collapsed."""
        count, width = len(self.start), 1 + len(self.neighbours)
        requests = engine.plain_requests(self.start, np.ones(count), np.arange(count))
        if width == 1:
            requests = requests._replace(route=np.zeros(count, np.int64))
        servers = engine.Servers(
            models=np.array([model, *[ServerModel()] * (width - 1)]),
            work=np.vstack([work[self.source] + self.wait, self.neighbours]),
            changes=replace(incidents, outages=no_windows()).changes(0),
            bottleneck=np.zeros(2),
            most_open=most_open * width,
        )
        never, proxy = engine.no_failures(width), engine.Proxy(np.zeros((width, 4)), self.workers)
        outcome = engine.replay(requests, servers, never, proxy, self.program, 0)
        own = np.flatnonzero(outcome.server == 0)
        if outcome.burst or len(own) < 2:
            return None
        end = self.start + outcome.latency
        if self.others is not None:
            end = spread_over_seconds(end, self.others)
            own = own[(end - outcome.latency)[own].argsort(kind="stable")]
            return ServerLog((end - outcome.latency)[own], end[own], self.kind[own])
        return ServerLog(self.start[own], end[own], self.kind[own])
