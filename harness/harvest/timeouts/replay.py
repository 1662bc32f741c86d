"""Replays an upstream's log under other time-outs, retries and `max_fails`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from harvest.balancing.estimate.replayed import Candidate, Replayer
from harvest.balancing.estimate.study import Study
from harvest.balancing.fit.proxies import limits_for
from harvest.balancing.fit.routing import find_routing
from harvest.balancing.fit.timeline import Timeline, read_timeline
from harvest.balancing.fit.upstream_model import LEAST_ANSWERS, Rerun, UpstreamModel
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.balancing.policy.specs import BALANCERS, balancing_spec
from harvest.balancing.sim import engine
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.core.parallel import in_parallel
from harvest.timeouts.recurrence import find_recurrence
from harvest.timeouts.routes import Setting, find_routes
from harvest.timeouts.stalls import StallingWorld, find_stalls, without_timeouts

IDEMPOTENT = ("GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE")
# Once it has sent one of these, Nginx does not send it again unless told `non_idempotent`.
NEVER_RESENT = ("POST", "PATCH", "LOCK")


@dataclass(frozen=True)
class Replayed:
    """Each array has a row for each rerun, and a column for each request of the timeline.

    `out_of_rotation` is the share of servers that `max_fails` had taken out as requests came.
    """

    latency: Floats
    failed: np.ndarray
    retries: np.ndarray
    out_of_rotation: float


class TimeoutStudy:
    """`requests` has a row for each request of the timeline, and `place` its place in `routes`."""

    def __init__(self, log: UpstreamLog, warmup: float = 0) -> None:
        self.log, study, timeline = log, Study(log, warmup=warmup), read_timeline(log)
        self.requests = _details(log, timeline)
        self.routes, self.place = find_routes(log, self.requests)
        self.present = [route.location.retries for route in self.routes]
        timeout = np.array([retries.read_timeout for retries in self.present])[self.place]
        resent = ~self.requests["method"].is_in(NEVER_RESENT).fill_null(True).to_numpy()
        timeline, self.timed_out = without_timeouts(replace(timeline, idempotent=resent), timeout)
        # A time-out is for the gap between two reads, so an answer that outlasts it was streamed.
        attempts = timeline.attempts
        outlasted = (attempts.duration > 1.1 * timeout[attempts.request]) & ~self.timed_out
        self.streams = set(self.place[attempts.request[outlasted & ~attempts.failed]].tolist())

        self.fitted = UpstreamModel(timeline, len(log.servers), log.upstream.next_upstream)
        if not self.fitted.posteriors:
            raise InputError(
                f"No server of {log.upstream.name} has {LEAST_ANSWERS} answers. Give a longer log."
            )
        workers, routing = find_routing(log, self.fitted)
        self.fitted.fit(routing)
        self.stalls = find_stalls(self.fitted)
        self.stalled = np.bincount(attempts.request, self.stalls.stalled, len(self.place)) > 0
        self.has_pauses = any(len(known.pauses) for known in self.fitted.known)
        self.recurrence = find_recurrence(self.fitted, self.stalls, self.requests["target"])
        self.upstream_model = self.assuming(self.recurrence.heavy)

        method = log.upstream.method
        method = method if method in BALANCERS else routing.name if routing else "random"
        self._balancing = study.candidate(method, *balancing_spec(method, study.weights), False)
        self._workers = workers
        present = self.candidate("", Setting())
        present = replace(present, proxy=present.proxy._replace(workers=workers[0]))
        self.replayer = Replayer(log, self.upstream_model, present, workers, True, warmup)
        # A sample differs from its whole log in how many stalls it caught, and not in scale.
        self.replayer.typical = 1.0

    def assuming(self, heavy: Floats) -> StallingWorld:
        return StallingWorld(self.fitted, self.stalls, self.place, heavy)

    def candidate(self, name: str, setting: Setting) -> Candidate:
        limits = [limits_for(setting.retries.get(n, own)) for n, own in enumerate(self.present)]
        table, servers = np.array(limits, dtype=float), self._balancing.proxy.servers.copy()
        table[list(self.streams), engine.Limits._fields.index("timeout")] = np.inf
        if setting.ejection:
            servers[:, [engine.MAX_FAILS, engine.FAIL_TIMEOUT]] = setting.ejection
        return Candidate(name, self._balancing.program, engine.Proxy(servers, limits=table))

    def replay(self, setting: Setting, reruns: Sequence[Rerun]) -> Replayed:
        candidate, upstream_model, counts = (
            self.candidate("", setting),
            self.upstream_model,
            self._workers,
        )

        def run(rerun: Rerun) -> tuple[Floats, np.ndarray, np.ndarray, float]:
            workers = counts[rerun.seed // 2 % len(counts)]
            proxy = candidate.proxy._replace(workers=workers)
            outcome = upstream_model.run(rerun, candidate.program, proxy)
            back = np.empty(len(rerun.order), np.int64)
            back[rerun.order] = np.arange(len(back))
            return (
                (outcome.latency + rerun.outside)[back],
                outcome.failed[back] | outcome.burst,
                np.maximum(outcome.attempts[back] - 1, 0),
                outcome.ejected / len(back) / upstream_model.width,
            )

        latency, failed, retries, ejected = map(
            np.array, zip(*in_parallel(run, reruns), strict=True)
        )
        return Replayed(latency, failed, retries, float(ejected.mean()))


def _details(log: UpstreamLog, timeline: Timeline) -> pl.DataFrame:
    """The timeline does not say which request found no live server, so it stands for a like one."""
    served, rows = timeline.decision >= 0, timeline.decision.copy()
    rows[~served] = np.random.default_rng(0).choice(rows[served], (~served).sum())
    details = log.decisions.select("class", "method", "target", "body", "status")[rows]
    return details.cast({"class": pl.String})
