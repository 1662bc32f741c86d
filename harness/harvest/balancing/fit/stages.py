"""The setting in which one server is simulated while its models are on trial."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from harvest.balancing.fit.incidents import Incidents
from harvest.balancing.fit.timeline import spread_over_seconds
from harvest.balancing.policy.programs import Program
from harvest.balancing.sim import engine
from harvest.balancing.sim.models import ServerModel
from harvest.core.arrays import Floats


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

    @cached_property
    def _setting(self) -> tuple[engine.Requests, engine.Servers, engine.Failures, engine.Proxy]:
        count, width = len(self.start), 1 + len(self.neighbours)
        requests = engine.plain_requests(self.start, np.ones(count), np.arange(count))
        if width == 1:
            requests = requests._replace(route=np.zeros(count, np.int64))
        models, work = np.array([ServerModel()] * width), np.vstack([self.wait, self.neighbours])
        servers = engine.Servers(models, work, np.zeros((0, 3)), np.zeros(2), most_open=0)
        proxy = engine.Proxy(np.zeros((width, 4)), self.workers)
        return requests, servers, engine.no_failures(width), proxy

    def serve(
        self, model: ServerModel, work: Floats, incidents: Incidents, most_open: int
    ) -> ServerLog | None:
        """The log that the server would have written, or None if it collapsed."""
        requests, usual, never, proxy = self._setting
        servers = usual._replace(
            models=usual.models.copy(),
            work=usual.work.copy(),
            changes=incidents.without_outages,
            most_open=most_open * len(usual.models),
        )
        servers.models[0], servers.work[0] = model, work[self.source] + self.wait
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
