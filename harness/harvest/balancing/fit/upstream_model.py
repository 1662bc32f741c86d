"""All that a log says of an upstream, from which plausible reruns are drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from harvest.balancing.fit.failures import GATEWAY_ERRORS, draw_patience, find_failures, uncensored
from harvest.balancing.fit.incidents import (
    Incidents,
    calm_load,
    find_outages,
    find_pauses,
    no_windows,
    within,
)
from harvest.balancing.fit.likelihood import Fit, Likelihood
from harvest.balancing.fit.posterior import Posterior, draw_fits, fit_server, learn_from_each_other
from harvest.balancing.fit.sizes import BANDS, Sizes, find_sizes
from harvest.balancing.fit.stages import ServerLog, Stage
from harvest.balancing.fit.timeline import Timeline, spread_over_seconds
from harvest.balancing.policy.programs import Program, program_for
from harvest.balancing.policy.specs import BALANCERS
from harvest.balancing.sim import engine
from harvest.balancing.sim.inversion import loads_seen
from harvest.balancing.sim.models import ServerModel
from harvest.core.arrays import Floats
from harvest.core.parallel import in_parallel

LEAST_ANSWERS = 10
NEIGHBOURS = 3
# Part of an attempt is spent on the wire, and holds no worker. The log does not say how much, and
# near saturation a millisecond matters.
LONGEST_TRANSIT = 0.002
# Each model of a server is tried on about this many simulated requests.
SIMULATED_REQUESTS = 24_000


@dataclass(frozen=True)
class Rerun:
    """One plausible rerun. `order` gives each of its requests' place in the timeline, and
    `outside` the time that it spends on its client and on the wire."""

    requests: engine.Requests
    servers: engine.Servers
    order: np.ndarray
    outside: Floats
    seed: int


@dataclass(frozen=True)
class Routing:
    """A policy that follows load as the logging policy did."""

    name: str
    weights: Sequence[float]
    workers: int


class UpstreamModel:
    """`injected` are faults that were caused on purpose: they inform the models, and reruns
    leave them out."""

    def __init__(
        self,
        timeline: Timeline,
        servers: int,
        next_upstream: Sequence[str],
        injected: Sequence[Incidents] | None = None,
    ) -> None:
        self.timeline, self.width, self.injected = timeline, servers, injected
        attempts, random = timeline.attempts, np.random.default_rng(0)
        self.start = timeline.arrival[attempts.request] + attempts.offset
        self.end = self.start + uncensored(timeline, random)
        self.kind = timeline.kind[attempts.request]
        self.bottleneck, self.wait = np.zeros(2), np.zeros(len(self.start))

        self.load, ordinary = np.zeros(len(self.start), np.int64), np.ones(len(self.start), bool)
        self.answered: dict[int, np.ndarray] = {}
        self.known = [Incidents()] * servers
        for server in np.unique(attempts.server).tolist():
            own = np.flatnonzero(attempts.server == server)
            own = own[self.start[own].argsort(kind="stable")]
            self.load[own] = loads_seen(self.start[own], self.end[own])[0]
            answered = own[~attempts.failed[own]]
            if len(answered) >= LEAST_ANSWERS:
                self.answered[server] = answered
            self.known[server] = self._known_incidents(server, own, "off" not in next_upstream)
            outages = self.known[server].outages
            ordinary[own] = ~within(self.start[own], outages) & ~within(self.end[own], outages)
        quickest = float(np.quantile(self.end - self.start, 0.05))
        self.longest_transit = min(LONGEST_TRANSIT, quickest / 2)
        self.failures = find_failures(timeline, self.load, ordinary, servers, next_upstream)
        # Until they are fitted, servers answer in their logged times whatever the load.
        self.posteriors: dict[int, Posterior] = {}
        for server, own in self.answered.items():
            incidents = Incidents(
                outages=self.known[server].outages, outage_speed=self.known[server].outage_speed
            )
            flat = Fit(ServerModel(), self.end[own] - self.start[own], incidents)
            self.posteriors[server] = Posterior([flat], np.ones(1))

    def _known_incidents(self, server: int, own: np.ndarray, retries: bool) -> Incidents:
        if self.injected is not None:
            return self.injected[server]
        attempts, start, end = self.timeline.attempts, self.start[own], self.end[own]
        answered, pauses, most_load = self.answered.get(server), no_windows(), np.inf
        if answered is not None:
            times = self.start[answered], self.end[answered]
            most_load = 2 * calm_load(self.load[answered], times[1] - times[0])
            pauses = find_pauses(*times, most_load)
        outages = find_outages(start, end, attempts.failed[own], self.load[own] > most_load)
        lost = own[within(start, outages) & attempts.failed[own]]
        noticed = (
            attempts.retried[lost] if retries else np.isin(attempts.status[lost], GATEWAY_ERRORS)
        )
        speed = engine.STOPPED if 4 * noticed.sum() >= len(lost) else engine.BROKEN
        return Incidents(pauses=pauses, outages=outages, outage_speed=speed)

    def fit(self, routing: Routing | None) -> None:
        def posteriors(server: int) -> Posterior:
            own = self.answered[server]
            log = ServerLog(self.start[own], self.end[own], self.kind[own])
            count = int(np.clip(SIMULATED_REQUESTS // len(own), 2, 12))
            stages = [self._stage(server, routing, seed) for seed in range(count)]
            return fit_server(Likelihood(log, self.wait[own], self.known[server], stages))

        fitted = learn_from_each_other(in_parallel(posteriors, self.answered))
        self.posteriors = dict(zip(self.answered, fitted, strict=True))

    def _stage(self, server: int, routing: Routing | None, seed: int) -> Stage:
        timeline, random = self.timeline, np.random.default_rng([2, server, seed])
        others = [other for other in self.answered if other != server and routing]
        cast = [server, *random.permutation(np.array(others, int))[:NEIGHBOURS].tolist()]
        attempts = np.concatenate([self.answered[member] for member in cast])
        arrival = timeline.plausible_arrivals(random)
        start = arrival[timeline.attempts.request[attempts]] + timeline.attempts.offset[attempts]
        attempts = attempts[start.argsort(kind="stable")]
        # A class that this server never saw is played by its commonest.
        counts = np.bincount(self.kind[self.answered[server]], minlength=len(timeline.kinds))
        kind = np.where(counts[self.kind[attempts]] > 0, self.kind[attempts], counts.argmax())
        sources = [_draw_alike(kind, self.kind[self.answered[member]], random) for member in cast]
        latencies = [
            (self.end[self.answered[m]] - self.start[self.answered[m]])[source]
            for m, source in zip(cast, sources, strict=True)
        ]
        elsewhere = None
        if timeline.whole_seconds:
            ends = arrival + timeline.latency
            elsewhere = np.sort(np.delete(ends, timeline.attempts.request[attempts]))
        routing = routing or Routing("random", [1] * self.width, 1)
        policy = BALANCERS[routing.name]({str(member): routing.weights[member] for member in cast})
        return Stage(
            start=np.sort(start),
            kind=kind,
            source=sources[0],
            wait=self.wait[attempts],
            neighbours=np.array(latencies)[1:],
            program=program_for(policy, list(map(str, cast))),
            workers=routing.workers,
            others=elsewhere,
        )

    def rerun(
        self, seed: int, traffic: float = 1, as_logged: bool = False, redeal: bool | None = None
    ) -> Rerun:
        """A log cannot say whether a request would be as heavy again, so every other rerun deals
        the sizes out afresh. `as_logged` keeps the injected faults in."""
        random, timeline = np.random.default_rng([1, seed]), self.timeline
        fits = dict(
            zip(self.posteriors, draw_fits(list(self.posteriors.values()), random), strict=True)
        )
        models = [ServerModel()] * self.width
        # A server that responds to open connections counts those on the wire too.
        counts_wire = any(fit.model.family == "crowding" for fit in fits.values())
        works, transit = [], 0 if counts_wire else random.uniform(0, self.longest_transit)
        for server, fit in fits.items():
            models[server], work = _perturbed(fit, random)
            works.append(np.maximum(work - transit, work / 2))

        answered = np.concatenate(list(self.answered.values()))
        sizes, count = self._sizes(works), len(timeline.arrival)
        source = _draw_alike(timeline.kind, self.kind[answered], random)
        if not (seed % 2 if redeal is None else redeal):
            source[timeline.attempts.request[answered]] = np.arange(len(answered))

        arrival = timeline.plausible_arrivals(random)
        order = arrival.argsort(kind="stable")
        requests = engine.Requests(
            arrival=arrival[order] / traffic,
            size=sizes.size[source][order],
            kind=(timeline.kind * (len(BANDS) + 1) + sizes.band[source])[order],
            route=np.full(count, -1),
            idempotent=timeline.idempotent[order],
            patience=draw_patience(timeline, random),
            decision=timeline.decision[order],
        )
        changes = np.concatenate(
            [
                self._changes(server, fits.get(server), traffic, as_logged)
                for server in range(self.width)
            ]
        )
        servers = engine.Servers(
            models=np.array(models),
            work=sizes.work_table(random),
            changes=changes[changes[:, 0].argsort(kind="stable")],
            bottleneck=self.bottleneck,
            most_open=int(2000 + 10 * max(traffic, 1) * min(self.width, 50) * self.load.max()),
        )
        return Rerun(requests, servers, order, timeline.outside[order] + transit, seed)

    def _sizes(self, works: Sequence[Floats]) -> Sizes:
        answered = np.concatenate(list(self.answered.values()))
        server, kinds = self.timeline.attempts.server[answered], len(self.timeline.kinds)
        return find_sizes(np.concatenate(works), server, self.kind[answered], self.width, kinds)

    def mean_work(self) -> Floats:
        """By server and kind, under the likeliest models."""
        fits = {server: posteriors.best for server, posteriors in self.posteriors.items()}
        sizes = self._sizes([fit.work for fit in fits.values()])
        kind = self.kind[np.concatenate(list(self.answered.values()))]
        counts = np.bincount(kind, minlength=len(self.timeline.kinds))
        totals = np.bincount(kind, sizes.size, len(counts))
        work = sizes.scale * (totals + sizes.size.mean()) / (counts + 1)
        for server, fit in fits.items():
            work[server] *= np.average(sizes.shape[server, sizes.band], weights=sizes.size)
            work[server] /= fit.incidents.speed_at(self.start[self.answered[server]]).mean()
        return np.asarray(work)

    def run(
        self, rerun: Rerun, program: Program, proxy: engine.Proxy, logged_choices: bool = False
    ) -> engine.Outcome:
        """With `logged_choices`, the program picks only the retries."""
        requests = rerun.requests
        if logged_choices:
            requests = requests._replace(route=self.timeline.server[rerun.order])
        return engine.replay(requests, rerun.servers, self.failures, proxy, program, rerun.seed)

    def clocked(self, rerun: Rerun, outcome: engine.Outcome) -> tuple[Floats, Floats]:
        """When requests came and went, as the log's clock would have had it."""
        end = rerun.requests.arrival + outcome.latency
        if self.timeline.whole_seconds:
            end = spread_over_seconds(end)
        return end - outcome.latency, end

    def _changes(self, server: int, fit: Fit | None, traffic: float, as_logged: bool) -> Floats:
        incidents = fit.incidents if fit else self.known[server]
        if self.injected is not None and not as_logged:
            incidents = Incidents()
        # More traffic is the same log played faster, but a pause lasts as long as ever.
        pauses = incidents.pauses - incidents.pauses[:, :1] * (1 - 1 / traffic)
        since, outages = incidents.since / traffic, incidents.outages / traffic
        return replace(incidents, since=since, pauses=pauses, outages=outages).changes(server)


def _perturbed(fit: Fit, random: np.random.Generator) -> tuple[ServerModel, Floats]:
    """Move the fitted parameter by its error, and the work so that the log's mean still holds."""
    if not fit.free:
        return fit.model, fit.work
    value = getattr(fit.model, fit.free)
    moved = value * np.exp(fit.doubt * random.normal())
    if fit.free == "delay":
        ratio = max(1 + (value - moved) * fit.leverage / fit.work.mean(), 0.1)
    else:
        ratio = (1 + value * fit.leverage) / (1 + moved * fit.leverage)
    return fit.model.having(fit.free, moved), fit.work * ratio


def _draw_alike(wanted: np.ndarray, kind: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each wanted class, an attempt of that class, or of any if it has none.

    Attempts are dealt like cards, so that their total stays what it was.
    """
    counts = np.bincount(kind, minlength=int(wanted.max()) + 1)
    first, pack = np.cumsum(counts) - counts, np.where(counts > 0, counts, len(kind))
    turn = np.empty(len(wanted), np.int64)
    turn[(wanted + random.random(len(wanted))).argsort()] = np.arange(len(wanted))
    shuffled = (kind + random.random(len(kind))).argsort()
    return np.asarray(shuffled[(first * (counts > 0))[wanted] + turn % pack[wanted]])
