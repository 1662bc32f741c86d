"""Attempts that hang: how often, where and for how long."""

from dataclasses import dataclass, replace

import numpy as np

from harvest.balancing.fit.outages import find_outages
from harvest.balancing.fit.posterior import Posterior
from harvest.balancing.fit.timeline import Timeline
from harvest.balancing.fit.upstream_model import Rerun, UpstreamModel
from harvest.core.arrays import Floats

GATEWAY_TIMEOUT = 504
# A stall is past the end of its class's usual work, and this long. Quicker ones are cache misses.
LEAST_SECONDS = 0.5
# For lognormal work, this puts the end 3.5 standard deviations above the median.
SPREADS = 2.7
# Stalls stand apart: few attempts are within GAP of the cut, beside those above it.
GAP, MOST_IN_GAP = 1.2, 0.25
ATTEMPTS_DRAWN = 4


def without_timeouts(timeline: Timeline, timeout: Floats) -> tuple[Timeline, np.ndarray]:
    """An attempt that Nginx gave up on did not fail: the server was still at it.

    Takes each request's read time-out. Returns which attempts met it, too.
    """
    attempts = timeline.attempts
    cut = (attempts.status == GATEWAY_TIMEOUT) & (
        np.abs(attempts.duration / timeout[attempts.request] - 1) < 0.1
    )
    start = timeline.arrival[attempts.request] + attempts.offset
    duration = attempts.duration.copy()
    for server in np.unique(attempts.server[cut]):
        own = np.flatnonzero(attempts.server == server)
        own = own[start[own].argsort()]
        # A run of time-outs is a server that froze, and owed all those answers until it woke.
        runs = find_outages(start[own], start[own], cut[own], np.zeros(len(own), bool))
        for began, woke in runs:
            held = own[cut[own] & (start[own] >= began) & (start[own] <= woke)]
            duration[held] = max(woke, (start + attempts.duration)[held].max()) - start[held]
    attempts = replace(
        attempts, duration=duration, failed=attempts.failed & ~cut, censored=attempts.censored | cut
    )
    return replace(timeline, attempts=attempts), cut


@dataclass(frozen=True)
class Stalls:
    """`stalled` and `work` are by logged attempt. `usual` is, by class, the work that 999 in 1,000
    others stay under."""

    stalled: np.ndarray
    work: Floats
    usual: Floats


def find_stalls(upstream_model: UpstreamModel) -> Stalls:
    work = np.full(len(upstream_model.kind), np.nan)
    for server, own in upstream_model.answered.items():
        work[own] = upstream_model.posteriors[server].best.work
    stalled, usual = np.zeros(len(work), bool), np.zeros(len(upstream_model.timeline.kinds))
    for kind in np.unique(upstream_model.kind[~np.isnan(work)]):
        own = (upstream_model.kind == kind) & ~np.isnan(work)
        stalled |= own & (work > _cut(np.sort(work[own])))
        usual[kind] = np.quantile(work[own & ~stalled], 0.999, method="higher")
    return Stalls(stalled, work, usual)


def _cut(work: Floats) -> float:
    """The emptiest place past the usual work, if it is empty enough. `work` is in order."""
    median, high = np.maximum(np.quantile(work, [0.5, 0.9]), 0.001)
    least = max(median * (high / median) ** SPREADS, 2 * high, LEAST_SECONDS)
    cuts = least * GAP ** np.arange(0, 40, 0.5)
    near = work.searchsorted(cuts * GAP) - work.searchsorted(cuts / GAP)
    crowding = (near + 1) / np.maximum(len(work) - work.searchsorted(cuts), 1e-9)
    return float(cuts[crowding.argmin()]) if crowding.min() <= MOST_IN_GAP else np.inf


class StallingWorld(UpstreamModel):
    """A model whose stalls are taken out of the logged work, and drawn for each attempt.

    `location` is each request's row of the proxy's limits, and `heavy` is each class's share of
    stalls that a retry would meet again.
    """

    def __init__(
        self, upstream_model: UpstreamModel, stalls: Stalls, location: np.ndarray, heavy: Floats
    ) -> None:
        vars(self).update(vars(upstream_model))
        self.stalls, self.location, self.heavy = stalls, location, heavy
        seen, kinds = ~np.isnan(stalls.work), len(heavy)
        self.tried = np.bincount(self.kind[seen], minlength=kinds)
        self.hung = np.bincount(self.kind[stalls.stalled], minlength=kinds)
        chance = self.hung / np.maximum(self.tried, 1)
        server = self.timeline.attempts.server
        self.proneness = _proneness(
            np.bincount(server, stalls.stalled, self.width),
            np.bincount(server, seen * chance[self.kind], self.width),
        )
        self.posteriors = {server: self._unstalled(server) for server in upstream_model.posteriors}

    def _unstalled(self, server: int) -> Posterior:
        """A stalled attempt is given the work of an ordinary one of its class."""
        own, posteriors = self.answered[server], self.posteriors[server]
        stalled, kind, source = self.stalls.stalled[own], self.kind[own], np.arange(len(own))
        random = np.random.default_rng([3, server])
        for name in np.unique(kind[stalled]):
            wanted, alike = stalled & (kind == name), ~stalled & (kind == name)
            pool = np.flatnonzero(alike if alike.any() else ~stalled)
            if len(pool):
                source[wanted] = random.choice(pool, wanted.sum())
        fits = [replace(fit, work=fit.work[source]) for fit in posteriors.fits]
        return replace(posteriors, fits=fits)

    def rerun(
        self, seed: int, traffic: float = 1, as_logged: bool = False, redeal: bool | None = None
    ) -> Rerun:
        rerun, random = (
            super().rerun(seed, traffic, as_logged, redeal),
            np.random.default_rng([4, seed]),
        )
        kind, stalls = self.timeline.kind[rerun.order], self.stalls
        drawn = np.zeros((len(kind), ATTEMPTS_DRAWN, 2))
        drawn[..., 0] = np.inf
        for name in np.flatnonzero(self.hung):
            logged = stalls.stalled & (self.kind == name)
            usual = np.nanmean(stalls.work[~stalls.stalled & (self.kind == name)])
            # No log says how long a server worked on once it was left. The models were fitted as
            # if it stopped, so it is given just enough more to be left again.
            left = self.timeline.attempts.censored[logged]
            lengths = np.where(left, 1.02 * stalls.work[logged], stalls.work[logged] - usual)
            lengths = random.choice(lengths, len(lengths))
            chance = random.beta(self.hung[name], self.tried[name] - self.hung[name])
            shape = ((kind == name).sum(), ATTEMPTS_DRAWN)
            luck = random.random(shape) / max(chance * (1 - self.heavy[name]), 1e-12)
            seconds = random.choice(lengths, shape)
            heavy = random.random(shape[0]) < chance * self.heavy[name]
            luck[heavy], seconds[heavy] = -1, seconds[heavy, :1]
            drawn[kind == name] = np.stack([luck, seconds], axis=-1)
        return replace(
            rerun,
            requests=rerun.requests._replace(location=self.location[rerun.order], stalls=drawn),
            servers=rerun.servers._replace(proneness=self.proneness),
        )


def _proneness(seen: np.ndarray, expected: np.ndarray) -> Floats:
    """Each server's stalls against its share, drawn toward 1 by as much as chance explains."""
    used = expected > 0
    surplus = ((seen - expected)[used] ** 2 / expected[used]).sum() - (used.sum() - 1)
    if not used.any() or surplus <= 3 * np.sqrt(2 * used.sum()):
        return np.ones(len(seen))
    prior = expected.sum() / surplus
    return np.asarray((seen + prior) / (expected + prior))
