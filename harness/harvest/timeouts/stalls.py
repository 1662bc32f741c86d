"""Stalls are attempts that hang. This finds them in a log, and draws them afresh for replays."""

from dataclasses import dataclass, replace

import numpy as np

from harvest.balancing.fit.outages import find_outages
from harvest.balancing.fit.posterior import Posterior
from harvest.balancing.fit.timeline import Timeline
from harvest.balancing.fit.upstream_model import Rerun, UpstreamModel
from harvest.core.arrays import Floats

GATEWAY_TIMEOUT = 504
# An attempt that lasted within this share of its time-out is taken to have met it.
TIMEOUT_SLACK = 0.1
# A stall is past the end of its class's usual work, and this long. Quicker ones are cache misses.
LEAST_SECONDS = 0.5
# For lognormal work, this puts the end 3.5 standard deviations above the median.
SPREADS = 2.7
# Stalls stand apart: beside the attempts above the cut, few are within this factor of it.
GAP = 1.2
MOST_IN_GAP = 0.25
# Later attempts of a request do not stall.
ATTEMPTS_DRAWN = 4
# No log says how long a server worked on once it was left. The models were fitted as if it
# stopped, so such a stall is replayed just long enough to be left again.
LEFT_AGAIN = 1.02


def without_timeouts(timeline: Timeline, timeout: Floats) -> tuple[Timeline, np.ndarray]:
    """Recast the attempts that timed out as unfinished, since their servers were still at work.

    `timeout` is each request's read time-out. Also returns which attempts met it.
    """
    attempts = timeline.attempts
    lasted_as_long = np.abs(attempts.duration / timeout[attempts.request] - 1) < TIMEOUT_SLACK
    timed_out = (attempts.status == GATEWAY_TIMEOUT) & lasted_as_long
    start = timeline.arrival[attempts.request] + attempts.offset
    end = start + attempts.duration
    duration = attempts.duration.copy()
    for server in np.unique(attempts.server[timed_out]):
        own = np.flatnonzero(attempts.server == server)
        own = own[start[own].argsort()]
        # A run of time-outs is a server that froze, and owed all those answers until it woke.
        freezes = find_outages(start[own], start[own], timed_out[own], np.zeros(len(own), bool))
        for froze, woke in freezes:
            held = own[timed_out[own] & (start[own] >= froze) & (start[own] <= woke)]
            duration[held] = max(woke, end[held].max()) - start[held]
    attempts = replace(
        attempts,
        duration=duration,
        failed=attempts.failed & ~timed_out,
        censored=attempts.censored | timed_out,
    )
    return replace(timeline, attempts=attempts), timed_out


@dataclass(frozen=True)
class Stalls:
    """The stalls of a log."""

    # By attempt: whether it stalled, and its work, which is NaN if it failed.
    stalled: np.ndarray
    work: Floats
    # By class: the work that 999 in 1,000 of the other attempts stay under.
    usual: Floats


def find_stalls(model: UpstreamModel) -> Stalls:
    """Stalls are told by work and not by latency, so a wait in a queue is none."""
    work = np.full(len(model.kind), np.nan)
    for server, own in model.answered.items():
        work[own] = model.posteriors[server].best.work
    is_known = ~np.isnan(work)
    stalled = np.zeros(len(work), bool)
    usual = np.zeros(len(model.timeline.kinds))
    for kind in np.unique(model.kind[is_known]):
        own = is_known & (model.kind == kind)
        stalled |= own & (work > _stall_threshold(np.sort(work[own])))
        usual[kind] = np.quantile(work[own & ~stalled], 0.999, method="higher")
    return Stalls(stalled, work, usual)


def _stall_threshold(work: Floats) -> float:
    """The emptiest place past the usual work, if it is empty enough. `work` is in order."""
    median, p90 = np.maximum(np.quantile(work, [0.5, 0.9]), 0.001)
    least = max(median * (p90 / median) ** SPREADS, 2 * p90, LEAST_SECONDS)
    cuts = least * GAP ** np.arange(0, 40, 0.5)
    near = work.searchsorted(cuts * GAP) - work.searchsorted(cuts / GAP)
    above = len(work) - work.searchsorted(cuts)
    in_gap = (near + 1) / np.maximum(above, 1e-9)
    return float(cuts[in_gap.argmin()]) if in_gap.min() <= MOST_IN_GAP else np.inf


class StallingModel(UpstreamModel):
    """A fitted model whose stalls are taken out of the logged work, and drawn for each attempt.

    `location` is each request's row of the proxy's limits. `recurring` is each class's share of
    stalls that a retry would meet again.
    """

    def __init__(
        self, fitted: UpstreamModel, stalls: Stalls, location: np.ndarray, recurring: Floats
    ) -> None:
        # It starts as a copy, since fitting again would take seconds.
        vars(self).update(vars(fitted))
        self.stalls = stalls
        self.location = location
        self.recurring = recurring

        is_known = ~np.isnan(stalls.work)
        self.attempts_by_kind = np.bincount(self.kind[is_known], minlength=len(recurring))
        self.stalls_by_kind = np.bincount(self.kind[stalls.stalled], minlength=len(recurring))
        chance = self.stalls_by_kind / np.maximum(self.attempts_by_kind, 1)
        server = self.timeline.attempts.server
        self.proneness = _proneness(
            seen=np.bincount(server, stalls.stalled, self.width),
            expected=np.bincount(server, np.where(is_known, chance[self.kind], 0), self.width),
        )
        self.posteriors = {server: self._without_stalls(server) for server in fitted.posteriors}

    def rerun(
        self, seed: int, traffic: float = 1, as_logged: bool = False, redeal: bool | None = None
    ) -> Rerun:
        rerun = super().rerun(seed, traffic, as_logged, redeal)
        random = np.random.default_rng([4, seed])
        kinds = self.timeline.kind[rerun.order]
        stalls = np.zeros((len(kinds), ATTEMPTS_DRAWN, 2))
        # With infinite luck, an attempt never stalls.
        stalls[..., 0] = np.inf
        for kind in np.flatnonzero(self.stalls_by_kind).tolist():
            own = kinds == kind
            stalls[own] = self._draw_stalls(kind, int(own.sum()), random)
        return replace(
            rerun,
            requests=rerun.requests._replace(location=self.location[rerun.order], stalls=stalls),
            servers=rerun.servers._replace(proneness=self.proneness),
        )

    def _draw_stalls(self, kind: int, requests: int, random: np.random.Generator) -> Floats:
        """Draw the (luck, seconds) of each attempt, for this many requests of one class."""
        # The log's lengths and its rate are only a sample, so each rerun draws its own.
        logged = self._stall_lengths(kind)
        lengths = random.choice(logged, len(logged))
        stalled = self.stalls_by_kind[kind]
        chance = random.beta(stalled, self.attempts_by_kind[kind] - stalled)

        shape = (requests, ATTEMPTS_DRAWN)
        luck = random.random(shape) / max(chance * (1 - self.recurring[kind]), 1e-12)
        seconds = random.choice(lengths, shape)
        # These are slow in themselves: they stall on every server, and as long each time.
        recurs = random.random(requests) < chance * self.recurring[kind]
        luck[recurs] = -1
        seconds[recurs] = seconds[recurs, :1]
        return np.stack([luck, seconds], axis=-1)

    def _stall_lengths(self, kind: int) -> Floats:
        """The seconds that each logged stall of a class added to its work."""
        own = self.kind == kind
        stalled = own & self.stalls.stalled
        usual = np.nanmean(self.stalls.work[own & ~stalled])
        work = self.stalls.work[stalled]
        was_left = self.timeline.attempts.censored[stalled]
        return np.asarray(np.where(was_left, LEFT_AGAIN * work, work - usual))

    def _without_stalls(self, server: int) -> Posterior:
        """Give each stalled attempt the work of an ordinary one, of its class if there is any."""
        own = self.answered[server]
        stalled = self.stalls.stalled[own]
        kinds = self.kind[own]
        source = np.arange(len(own))
        random = np.random.default_rng([3, server])
        for kind in np.unique(kinds[stalled]):
            wanted = stalled & (kinds == kind)
            alike = ~stalled & (kinds == kind)
            ordinary = np.flatnonzero(alike if alike.any() else ~stalled)
            if len(ordinary):
                source[wanted] = random.choice(ordinary, wanted.sum())
        posterior = self.posteriors[server]
        fits = [replace(fit, work=fit.work[source]) for fit in posterior.fits]
        return replace(posterior, fits=fits)


def _proneness(seen: np.ndarray, expected: np.ndarray) -> Floats:
    """Each server's stalls over its expected share, drawn toward 1 as far as chance explains."""
    used = expected > 0
    servers = used.sum()
    chi_squared = ((seen - expected)[used] ** 2 / expected[used]).sum()
    surplus = chi_squared - (servers - 1)
    if not servers or surplus <= 3 * np.sqrt(2 * servers):
        return np.ones(len(seen))
    prior = expected.sum() / surplus
    return np.asarray((seen + prior) / (expected + prior))
