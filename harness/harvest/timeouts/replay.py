"""Replays an upstream's log under other time-outs, retries and `max_fails`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from harvest.balancing.estimate.candidates import Candidate
from harvest.balancing.estimate.replayed import Replayer, workers_in
from harvest.balancing.estimate.study import Study
from harvest.balancing.fit.proxies import limits_for
from harvest.balancing.fit.routing import find_routing
from harvest.balancing.fit.timeline import Timeline, read_timeline
from harvest.balancing.fit.upstream_model import LEAST_ANSWERS, Rerun, UpstreamModel
from harvest.balancing.log.locations import READ_TIMEOUT
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.balancing.policy.specs import BALANCERS
from harvest.balancing.sim import engine
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.core.parallel import in_parallel
from harvest.timeouts.recurrence import find_recurrence
from harvest.timeouts.routes import Setting, find_routes
from harvest.timeouts.stalls import TIMEOUT_SLACK, StallingModel, find_stalls, without_timeouts

IDEMPOTENT = ("GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE")
# Once it has sent one of these, Nginx does not send it again unless told `non_idempotent`.
NEVER_RESENT = ("POST", "PATCH", "LOCK")


@dataclass(frozen=True)
class Replayed:
    """Each array has a row for each rerun, and a column for each request of the timeline."""

    latency: Floats
    failed: np.ndarray
    retries: np.ndarray
    # The share of servers that `max_fails` had taken out as requests came.
    out_of_rotation: float


class TimeoutStudy:
    """One upstream's log, divided into routes and fitted, ready to be replayed under any setting.

    A route is known by its place in `routes`.
    """

    def __init__(self, log: UpstreamLog, warmup: float = 0, drop_stickiness: bool = False) -> None:
        self.log = log
        study = Study(log, warmup=warmup)
        # The directive that ties requests to servers, unless the user has said that it may go.
        is_tied = len(log.servers) > 1 and not drop_stickiness
        self.stickiness = log.upstream.stickiness if is_tied else ""

        timeline = read_timeline(log)
        # `requests` and `place` have an entry for each request of the timeline.
        self.requests = _details(log, timeline)
        self.routes, self.place = find_routes(log, self.requests)
        # By route: what the config has now.
        self.present = [route.location.retries for route in self.routes]
        # A failure costs this many seconds, so that failing is never the quick way out.
        self.failure_penalty = max(READ_TIMEOUT, *(own.read_timeout or 0 for own in self.present))

        timeout = np.array([retries.read_timeout for retries in self.present])[self.place]
        resent = ~self.requests["method"].is_in(NEVER_RESENT).fill_null(True).to_numpy()
        timeline = replace(timeline, idempotent=resent)
        self.timeline, self.timed_out = without_timeouts(timeline, timeout)
        self.streams = self._streaming_routes(timeout)

        self.fitted = UpstreamModel(self.timeline, len(log.servers), log.upstream.next_upstream)
        if not self.fitted.posteriors:
            raise InputError(
                f"No server of {log.upstream.name} has {LEAST_ANSWERS} answers. Give a longer log."
            )
        self._workers, routing = find_routing(log, self.fitted)
        self.fitted.fit(routing)
        self.has_pauses = any(len(known.pauses) for known in self.fitted.known)

        self.stalls = find_stalls(self.fitted)
        # By request: whether any of its attempts stalled.
        self.stalled = np.zeros(len(self.place), bool)
        self.stalled[self.timeline.attempts.request[self.stalls.stalled]] = True
        self.recurrence = find_recurrence(self.fitted, self.stalls, self.requests["target"])
        self.model = self.assuming(self.recurrence.share)

        method = log.upstream.method
        if method not in BALANCERS:
            method = routing.name if routing else "random"
        self._balancing = study.candidates.stock(method)
        self.replayer = self._replayer(warmup)

    def assuming(self, recurring: Floats) -> StallingModel:
        """Return the model in which this share of each class's stalls would meet a retry too."""
        return StallingModel(self.fitted, self.stalls, self.place, recurring)

    def candidate(self, name: str, setting: Setting) -> Candidate:
        """Return the config's balancing method, under a setting."""
        limits = []
        for place, present in enumerate(self.present):
            own = limits_for(setting.retries.get(place, present))
            limits.append(own._replace(timeout=np.inf) if place in self.streams else own)
        servers = self._balancing.proxy.servers.copy()
        if setting.ejection:
            servers[:, engine.MAX_FAILS] = setting.ejection.max_fails
            servers[:, engine.FAIL_TIMEOUT] = setting.ejection.fail_timeout
        proxy = engine.Proxy(servers, limits=np.array(limits, float))
        return Candidate(name, self._balancing.program, proxy)

    def replay(self, setting: Setting, reruns: Sequence[Rerun]) -> Replayed:
        # Only this much is sent to a cluster's workers, and not the log.
        replay_one = partial(_replay_one, self.model, self.candidate("", setting), self._workers)
        runs = in_parallel(replay_one, reruns)
        return Replayed(
            latency=np.concatenate([run.latency for run in runs]),
            failed=np.concatenate([run.failed for run in runs]),
            retries=np.concatenate([run.retries for run in runs]),
            out_of_rotation=float(np.mean([run.out_of_rotation for run in runs])),
        )

    def _streaming_routes(self, timeout: Floats) -> set[int]:
        """A time-out is for the gap between two reads, so an answer that outlasts it streamed."""
        attempts = self.timeline.attempts
        outlasted = attempts.duration > (1 + TIMEOUT_SLACK) * timeout[attempts.request]
        streamed = outlasted & ~self.timed_out & ~attempts.failed
        return set(self.place[attempts.request[streamed]].tolist())

    def _replayer(self, warmup: float) -> Replayer:
        present = self.candidate("", Setting())
        present = replace(present, proxy=present.proxy._replace(workers=self._workers[0]))
        replayer = Replayer(
            self.log, self.model, present, self._workers, follows_load=True, warmup=warmup
        )
        # A sample differs from its whole log in how many stalls it caught, and not in scale.
        replayer.typical = 1.0
        return replayer


def _replay_one(
    model: UpstreamModel, candidate: Candidate, workers: Sequence[int], rerun: Rerun
) -> Replayed:
    proxy = candidate.proxy_with(workers_in(rerun, workers))
    outcome = model.run(rerun, candidate.program, proxy)
    count = len(rerun.order)
    # Indexing by this puts the rerun's requests in one row, in the timeline's order.
    in_timeline = np.empty((1, count), np.int64)
    in_timeline[0, rerun.order] = np.arange(count)
    return Replayed(
        latency=(outcome.latency + rerun.outside)[in_timeline],
        failed=outcome.failed[in_timeline] | outcome.burst,
        retries=np.maximum(outcome.attempts[in_timeline] - 1, 0),
        out_of_rotation=outcome.ejected / count / model.width,
    )


def _details(log: UpstreamLog, timeline: Timeline) -> pl.DataFrame:
    """Look up what the log says of each request of the timeline."""
    rows = timeline.decision.copy()
    served = rows >= 0
    # The timeline does not say which request found no live server, so another stands for it.
    rows[~served] = np.random.default_rng(0).choice(rows[served], (~served).sum())
    details = log.decisions.select("class", "method", "target", "body", "status")[rows]
    return details.cast({"class": pl.String})
