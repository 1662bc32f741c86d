"""An upstream model is all that a log says of an upstream. Plausible reruns are drawn from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harvest.balancing.fit.clock import spread_over_seconds
from harvest.balancing.fit.dealing import deal
from harvest.balancing.fit.failures import find_failures
from harvest.balancing.fit.fits import Fit
from harvest.balancing.fit.incidents import Incidents, within
from harvest.balancing.fit.likelihood import Likelihood
from harvest.balancing.fit.outages import find_incidents
from harvest.balancing.fit.patience import draw_patience, uncensored
from harvest.balancing.fit.pooling import draw_fits, learn_from_each_other
from harvest.balancing.fit.posterior import Posterior, fit_server
from harvest.balancing.fit.simulations import Answers, Routing, ServerLog, draw_simulations
from harvest.balancing.fit.sizes import BANDS, Sizes, find_sizes
from harvest.balancing.fit.timeline import Timeline
from harvest.balancing.policy.programs import Program
from harvest.balancing.sim import engine
from harvest.balancing.sim.inversion import loads_seen
from harvest.balancing.sim.models import ServerModel
from harvest.core.arrays import Floats
from harvest.core.parallel import in_parallel

# A server with fewer answers gets no model, and a policy that would use it gets no figure.
LEAST_ANSWERS = 10
# Part of an attempt is spent on the wire, and holds no worker. The log does not say how much, and
# near saturation a millisecond matters. So each rerun draws a time of up to LONGEST_TRANSIT
# seconds, and up to MOST_IN_TRANSIT of a quick attempt.
LONGEST_TRANSIT = 0.002
MOST_IN_TRANSIT = 0.5
QUICK_QUANTILE = 0.05
# A replay is cut short as a collapse once a server holds SPARE_LOAD requests, and COLLAPSE_LOAD
# times what it would hold if it took over every server's peak. Memory bounds the servers counted.
SPARE_LOAD = 2000
COLLAPSE_LOAD = 10
MOST_SERVERS_COUNTED = 50


class Bottleneck(NamedTuple):
    """Each request past the `knee`, active on any server, adds `delay` seconds to a new one."""

    knee: float = 0.0
    delay: float = 0.0

    def wait(self, active: np.ndarray) -> Floats:
        return np.asarray(self.delay * np.maximum(active - self.knee, 0))


@dataclass(frozen=True)
class Rerun:
    """One way in which the logged traffic and servers might behave, if they ran again."""

    requests: engine.Requests
    servers: engine.Servers
    # Each request's place in the timeline.
    order: np.ndarray
    # The time that each request spends on its client and on the wire.
    outside: Floats
    seed: int


class UpstreamModel:
    """A model of an upstream of `width` servers. Until `fit` is called, load slows none of them.

    `next_upstream` has the words of `proxy_next_upstream`. `injected` are each server's faults
    that were caused on purpose: they inform the models, and reruns leave them out.
    """

    def __init__(
        self,
        timeline: Timeline,
        servers: int,
        next_upstream: Sequence[str],
        injected: Sequence[Incidents] | None = None,
    ) -> None:
        self.timeline = timeline
        self.width = servers
        self.injected = injected
        self.bottleneck = Bottleneck()

        # By attempt. `load` is what it found on its server, and `wait` what the bottleneck cost it.
        attempts = timeline.attempts
        self.start = timeline.arrival[attempts.request] + attempts.offset
        self.end = self.start + uncensored(attempts, np.random.default_rng(0))
        self.kind = timeline.kind[attempts.request]
        self.load = np.zeros(len(self.start), np.int64)
        self.wait = np.zeros(len(self.start))

        # By server. `answered` are places among the attempts, in order of start. `known` are the
        # incidents that show without a model.
        self.answered: dict[int, np.ndarray] = {}
        self.known = [Incidents()] * servers
        self.posteriors: dict[int, Posterior] = {}
        for server in np.unique(attempts.server).tolist():
            self._read_server(server, retries="off" not in next_upstream)

        ordinary = self._outside_outages()
        self.failures = find_failures(timeline, self.load, ordinary, servers, next_upstream)
        quick = float(np.quantile(self.end - self.start, QUICK_QUANTILE))
        self._longest_transit = min(LONGEST_TRANSIT, MOST_IN_TRANSIT * quick)

    @property
    def all_answered(self) -> np.ndarray:
        """The answered attempts of each modelled server in turn."""
        return np.concatenate(list(self.answered.values()))

    def fit(self, routing: Routing | None) -> None:
        """Learn how each server responds to load. Give `routing` if the logging policy saw load."""
        answers = {
            server: Answers(own, self._log_of(own), self.wait[own])
            for server, own in self.answered.items()
        }

        def posterior(server: int) -> Posterior:
            simulations = draw_simulations(self.timeline, answers, server, routing)
            return fit_server(Likelihood(answers[server], self.known[server], simulations))

        posteriors = learn_from_each_other(in_parallel(posterior, answers))
        self.posteriors = dict(zip(answers, posteriors, strict=True))

    def rerun(
        self, seed: int, traffic: float = 1, as_logged: bool = False, redeal: bool | None = None
    ) -> Rerun:
        """Draw a rerun at `traffic` times the logged rate. `as_logged` keeps injected faults in.

        A log cannot say whether a request would be as heavy again. So unless `redeal` decides it,
        even seeds let each request keep its size, and odd ones deal the sizes out afresh.
        """
        random = np.random.default_rng([1, seed])
        drawn = draw_fits(list(self.posteriors.values()), random)
        transit = self._draw_transit(drawn, random)
        fits = {
            server: fit.perturbed(random)
            for server, fit in zip(self.posteriors, drawn, strict=True)
        }
        work = np.concatenate([fit.work for fit in fits.values()])
        sizes = self._sizes(np.maximum(work - transit, (1 - MOST_IN_TRANSIT) * work))

        if redeal is None:
            redeal = seed % 2 == 1
        source = self._draw_sources(redeal, random)
        timeline = self.timeline
        arrival = timeline.plausible_arrivals(random)
        order = arrival.argsort(kind="stable")
        requests = engine.Requests(
            arrival=arrival[order] / traffic,
            size=sizes.size[source][order],
            kind=(timeline.kind * BANDS + sizes.band[source])[order],
            route=np.full(len(order), -1),
            idempotent=timeline.idempotent[order],
            patience=draw_patience(timeline, random),
            decision=timeline.decision[order],
        )
        models = [fits[s].model if s in fits else ServerModel() for s in range(self.width)]
        servers = engine.Servers(
            models=np.array(models),
            work=sizes.draw_work_table(random),
            changes=self._changes(fits, traffic, as_logged),
            bottleneck=np.array(self.bottleneck),
            most_open=self._most_open(traffic),
        )
        return Rerun(requests, servers, order, timeline.outside[order] + transit, seed)

    def run(
        self, rerun: Rerun, program: Program, proxy: engine.Proxy, logged_choices: bool = False
    ) -> engine.Outcome:
        """Replay a rerun under a policy. With `logged_choices`, it picks only the retries."""
        requests = rerun.requests
        if logged_choices:
            requests = requests._replace(route=self.timeline.server[rerun.order])
        return engine.replay(requests, rerun.servers, self.failures, proxy, program, rerun.seed)

    def clocked(self, rerun: Rerun, outcome: engine.Outcome) -> tuple[Floats, Floats]:
        """When a replay's requests came and went, as the log's clock would have had it."""
        end = rerun.requests.arrival + outcome.latency
        if self.timeline.whole_seconds:
            end = spread_over_seconds(end)
        return end - outcome.latency, end

    def mean_work(self) -> Floats:
        """The mean work by server and kind, under the likeliest models."""
        fits = {server: posterior.best for server, posterior in self.posteriors.items()}
        sizes = self._sizes(np.concatenate([fit.work for fit in fits.values()]))
        kind = self.kind[self.all_answered]
        counts = np.bincount(kind, minlength=len(self.timeline.kinds))
        totals = np.bincount(kind, sizes.size, len(counts))
        # One request of average size is added, for a kind that was never answered.
        work = sizes.scale * (totals + sizes.size.mean()) / (counts + 1)
        for server, fit in fits.items():
            work[server] *= np.average(sizes.shape[server, sizes.band], weights=sizes.size)
            work[server] /= fit.incidents.speed_at(self.start[self.answered[server]]).mean()
        return np.asarray(work)

    def _read_server(self, server: int, retries: bool) -> None:
        attempts = self.timeline.attempts
        own = np.flatnonzero(attempts.server == server)
        own = own[self.start[own].argsort(kind="stable")]
        start = self.start[own]
        end = self.end[own]
        load = loads_seen(start, end)[0]
        self.load[own] = load

        answered = own[~attempts.failed[own]]
        has_answers = len(answered) >= LEAST_ANSWERS
        if self.injected is not None:
            known = self.injected[server]
        else:
            known = find_incidents(
                attempts, own, start, end, load, has_answers=has_answers, retries=retries
            )
        self.known[server] = known

        if has_answers:
            self.answered[server] = answered
            # The logged latencies stand for the work, and they have the pauses in them already.
            outages = Incidents(outages=known.outages, outage_speed=known.outage_speed)
            unfitted = Fit(ServerModel(), self._log_of(answered).latency, outages)
            self.posteriors[server] = Posterior([unfitted], np.ones(1))

    def _outside_outages(self) -> np.ndarray:
        outside = np.ones(len(self.start), bool)
        for server, known in enumerate(self.known):
            if len(known.outages):
                during = within(self.start, known.outages) | within(self.end, known.outages)
                outside[during & (self.timeline.attempts.server == server)] = False
        return outside

    def _log_of(self, attempts: np.ndarray) -> ServerLog:
        return ServerLog(self.start[attempts], self.end[attempts], self.kind[attempts])

    def _draw_transit(self, fits: Sequence[Fit], random: np.random.Generator) -> float:
        # A server that responds to open connections counts those on the wire too.
        if any(fit.model.family == "crowding" for fit in fits):
            return 0.0
        return random.uniform(0, self._longest_transit)

    def _sizes(self, work: Floats) -> Sizes:
        answered = self.all_answered
        server = self.timeline.attempts.server[answered]
        return find_sizes(work, server, self.kind[answered], self.width, len(self.timeline.kinds))

    def _draw_sources(self, redeal: bool, random: np.random.Generator) -> np.ndarray:
        """For each request, the place in `all_answered` of the attempt whose size it gets."""
        answered = self.all_answered
        source = deal(self.timeline.kind, self.kind[answered], random)
        if not redeal:
            source[self.timeline.attempts.request[answered]] = np.arange(len(answered))
        return source

    def _changes(self, fits: dict[int, Fit], traffic: float, as_logged: bool) -> Floats:
        """Every server's incidents, as replay takes them."""
        tables = []
        for server, known in enumerate(self.known):
            incidents = fits[server].incidents if server in fits else known
            if self.injected is not None and not as_logged:
                incidents = Incidents()
            tables.append(incidents.at_traffic(traffic).changes(server))
        changes = np.concatenate(tables)
        return np.asarray(changes[changes[:, 0].argsort(kind="stable")])

    def _most_open(self, traffic: float) -> int:
        servers = min(self.width, MOST_SERVERS_COUNTED)
        return int(SPARE_LOAD + COLLAPSE_LOAD * max(traffic, 1) * servers * self.load.max())
