"""A simulation shows what log one server would have written, if a model of it were true."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from harvest.balancing.fit.clock import spread_over_seconds
from harvest.balancing.fit.dealing import deal
from harvest.balancing.fit.fits import Fit
from harvest.balancing.fit.timeline import Timeline
from harvest.balancing.policy.programs import Program, program_for
from harvest.balancing.policy.specs import BALANCERS
from harvest.balancing.sim import engine
from harvest.balancing.sim.models import ServerModel
from harvest.core.arrays import Floats

# Each model is tried on about this many requests, so that the log's noise outweighs its own.
SIMULATED_REQUESTS = 24_000
# Two let a model be screened on one and scored on more. Many short ones cost more than they add.
FEWEST_SIMULATIONS = 2
MOST_SIMULATIONS = 12
# A few neighbours give a policy its choice. More would only take longer.
NEIGHBOURS = 3


class ServerLog(NamedTuple):
    """One server's answered attempts, in order of start."""

    start: Floats
    end: Floats
    kind: np.ndarray

    @property
    def latency(self) -> Floats:
        return self.end - self.start


class Answers(NamedTuple):
    """A server's `log`, with each entry's place in the timeline's `attempts`.

    `wait` is the time that each lost to a bottleneck that the servers share.
    """

    attempts: np.ndarray
    log: ServerLog
    wait: Floats


@dataclass(frozen=True)
class Routing:
    """A policy that follows load as the logging policy did, with a weight for each server."""

    name: str
    weights: Sequence[float]
    workers: int


@dataclass(frozen=True)
class Simulation:
    """The requests of one simulation, which every model of the server meets alike.

    A policy that follows load sends less to a server that is holding a slow request, and that
    alone makes latency go with load. So under such a policy the server, which is number 0 here,
    has neighbours that answer in times that they logged.
    """

    start: Floats
    kind: np.ndarray
    # A request's work on the server is that of the logged answer `source`, plus `wait`.
    source: np.ndarray
    wait: Floats
    # Each request's latency (a column) on each neighbour (a row).
    neighbours: Floats
    program: Program
    workers: int
    # If the log's clock has whole seconds: when all the requests that are left out ended.
    other_ends: Floats | None

    @property
    def is_blurred(self) -> bool:
        return self.other_ends is not None

    def run(self, fit: Fit, most_open: int) -> ServerLog | None:
        """The server's log, or None if it collapsed, with over `most_open` requests a server."""
        width = 1 + len(self.neighbours)
        servers = engine.Servers(
            models=np.array([fit.model] + [ServerModel()] * (width - 1)),
            work=np.vstack([fit.work[self.source] + self.wait, self.neighbours]),
            changes=fit.incidents.changes_without_outages,
            bottleneck=np.zeros(2),
            most_open=most_open * width,
        )
        proxy = engine.Proxy(np.zeros((width, 4)), self.workers)
        outcome = engine.replay(self._requests, servers, self._failures, proxy, self.program, 0)
        own = np.flatnonzero(outcome.server == 0)
        if outcome.burst or len(own) < 2:
            return None

        start = self.start
        end = start + outcome.latency
        if self.is_blurred:
            end = spread_over_seconds(end, self.other_ends)
            start = end - outcome.latency
            own = own[start[own].argsort(kind="stable")]
        return ServerLog(start[own], end[own], self.kind[own])

    @cached_property
    def _requests(self) -> engine.Requests:
        """Each request is a kind of its own, so that it has its own column of work."""
        count = len(self.start)
        requests = engine.plain_requests(self.start, np.ones(count), np.arange(count))
        if len(self.neighbours):
            return requests
        return requests._replace(route=np.zeros(count, np.int64))

    @cached_property
    def _failures(self) -> engine.Failures:
        return engine.no_failures(1 + len(self.neighbours))


def draw_simulations(
    timeline: Timeline, answers: Mapping[int, Answers], server: int, routing: Routing | None
) -> list[Simulation]:
    """Draw the simulations for one of the servers that have `answers`."""
    enough = SIMULATED_REQUESTS // len(answers[server].attempts)
    count = int(np.clip(enough, FEWEST_SIMULATIONS, MOST_SIMULATIONS))
    return [_draw(timeline, answers, server, routing, seed) for seed in range(count)]


def _draw(
    timeline: Timeline,
    answers: Mapping[int, Answers],
    server: int,
    routing: Routing | None,
    seed: int,
) -> Simulation:
    random = np.random.default_rng([2, server, seed])
    others = [other for other in answers if other != server] if routing else []
    servers = [server, *random.permutation(np.array(others, int))[:NEIGHBOURS].tolist()]
    members = [answers[number] for number in servers]

    attempts = np.concatenate([member.attempts for member in members])
    requests = timeline.attempts.request[attempts]
    arrival = timeline.plausible_arrivals(random)
    start = arrival[requests] + timeline.attempts.offset[attempts]
    order = start.argsort(kind="stable")

    # A class that the server never saw is replaced by its commonest.
    counts = np.bincount(answers[server].log.kind, minlength=len(timeline.kinds))
    kind = timeline.kind[requests[order]]
    kind = np.where(counts[kind] > 0, kind, counts.argmax())
    source = deal(kind, answers[server].log.kind, random)
    neighbours = np.empty((len(members) - 1, len(kind)))
    for row, neighbour in enumerate(members[1:]):
        neighbours[row] = neighbour.log.latency[deal(kind, neighbour.log.kind, random)]

    other_ends = None
    if timeline.whole_seconds:
        other_ends = np.sort(np.delete(arrival + timeline.latency, requests))
    return Simulation(
        start=start[order],
        kind=kind,
        source=source,
        wait=np.concatenate([member.wait for member in members])[order],
        neighbours=neighbours,
        program=_program(routing, servers),
        workers=routing.workers if routing else 1,
        other_ends=other_ends,
    )


def _program(routing: Routing | None, servers: Sequence[int]) -> Program:
    weights = {str(server): routing.weights[server] if routing else 1 for server in servers}
    policy = BALANCERS[routing.name if routing else "random"](weights)
    return program_for(policy, list(weights))
