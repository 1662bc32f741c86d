"""Replays a log's requests under other policies.

A log leaves much open: which model each server follows, how heavy a request would be next time, how
many workers were busy. A rerun is one plausible answer to all of that. Every policy is replayed in
the same reruns, so two policies can be compared rerun by rerun.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from harvest.balancing.estimate.candidates import Candidate
from harvest.balancing.estimate.loads import covered_loads, overloaded_server
from harvest.balancing.estimate.verdicts import TINY, Figures, Summariser
from harvest.balancing.fit.upstream_model import Rerun, UpstreamModel
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.core.arrays import Floats
from harvest.core.estimates import P99, Estimate
from harvest.core.parallel import in_parallel

# Each policy is replayed on about this many requests in all.
REPLAYED_REQUESTS = 500_000
FEWEST_RERUNS = 12
MOST_RERUNS = 48
# Chance explains a miss on the log's own mean of up to this many standard deviations of the reruns.
CHANCE_MISFIT = 1.5


@dataclass(frozen=True)
class Prediction:
    """A candidate's estimate, and the figures of each rerun that it rests on."""

    candidate: Candidate
    estimate: Estimate
    runs: Sequence[Figures]

    @property
    def name(self) -> str:
        return self.candidate.spec


class Replayer:
    """Replays candidates on a fitted upstream.

    `logging` is the policy that wrote the log, or one like it. `workers` are the plausible numbers
    of workers that each count alone. The first `warmup` seconds are left out of the figures, and
    `levels` are the quantiles to give beside p99.
    """

    def __init__(
        self,
        log: UpstreamLog,
        upstream_model: UpstreamModel,
        logging: Candidate,
        workers: Sequence[int],
        follows_load: bool,
        warmup: float = 0,
        levels: Sequence[float] = (),
    ) -> None:
        # The log is not kept, since a cluster's workers are sent all that this holds.
        self.servers = log.servers
        self.decisions = len(log.decisions)
        self.upstream_model = upstream_model
        self.workers = list(workers)
        self.levels = [P99, *levels]
        self.covered = covered_loads(upstream_model)

        timeline = upstream_model.timeline
        requests = len(timeline.arrival)
        self.counted = timeline.phase >= warmup
        self.reruns = int(np.clip(REPLAYED_REQUESTS // requests, FEWEST_RERUNS, MOST_RERUNS))
        self.logged_mean = float(timeline.latency[self.counted].mean())
        # Where only stretches are replayed, the whole log's mean is this many times theirs.
        self.typical = 1.0
        if requests < len(log.decisions):
            self.typical = log.decisions["latency"].to_numpy().mean() / timeline.latency.mean()

        # The check that matters most: under the logging policy, is the replay the log again?
        replay_log = partial(self._as_logged, logging, follows_load)
        latencies = np.array(in_parallel(replay_log, range(self.reruns)))
        log_means = np.log(latencies[:, self.counted].mean(axis=1) + TINY)
        self.expected_latency = latencies.mean(axis=0)
        self.misfit = float(np.log(self.logged_mean + TINY) - np.median(log_means))
        self.unexplained = max(0.0, abs(self.misfit) - CHANCE_MISFIT * float(log_means.std()))

    def estimate(self, candidates: Sequence[Candidate], traffic: float = 1) -> list[Estimate]:
        """Return each candidate's estimate at this many times the logged traffic."""
        return [prediction.estimate for prediction in self.predict(candidates, traffic)]

    def predict(
        self, candidates: Sequence[Candidate], traffic: float = 1, comparisons: int | None = None
    ) -> list[Prediction]:
        """Replay the candidates. Simultaneous intervals hold for `comparisons` of them, or all."""

        def run_all(seed: int) -> list[Figures]:
            rerun = self.upstream_model.rerun(seed, traffic)
            return [self._figures(candidate, rerun) for candidate in candidates]

        by_rerun = in_parallel(run_all, range(self.reruns))
        summariser = Summariser(
            model=self.upstream_model,
            servers=self.servers,
            decisions=self.decisions,
            logged_mean=self.logged_mean * self.typical,
            levels=self.levels,
            misfit=self.misfit,
            unexplained=self.unexplained,
        )
        predictions = []
        for place, candidate in enumerate(candidates):
            runs = [figures[place] for figures in by_rerun]
            estimate = summariser.estimate(candidate.spec, runs, comparisons or len(candidates))
            predictions.append(Prediction(candidate, estimate, runs))
        return predictions

    def _as_logged(self, logging: Candidate, follows_load: bool, seed: int) -> Floats:
        """Return each request's latency in one rerun of the log's own policy."""
        model = self.upstream_model
        rerun = model.rerun(seed, as_logged=True, redeal=True)
        outcome = model.run(rerun, logging.program, logging.proxy, logged_choices=not follows_load)
        latency = np.empty(len(rerun.order))
        latency[rerun.order] = outcome.latency + rerun.outside
        return latency

    def _figures(self, candidate: Candidate, rerun: Rerun) -> Figures:
        model = self.upstream_model
        proxy = candidate.proxy_with(workers_in(rerun, self.workers))
        outcome = model.run(rerun, candidate.program, proxy)

        counted = self.counted[rerun.order]
        latency = (outcome.latency + rerun.outside)[counted] * self.typical
        if candidate.added_latency:
            latency += candidate.added_latency * outcome.attempts[counted]

        routed = outcome.server >= 0
        server = outcome.server[routed]
        is_uncovered = outcome.load[routed] > self.covered[server]
        requests = max(len(server), 1)
        return Figures(
            mean=float(latency.mean()),
            quantiles=np.quantile(latency, self.levels),
            error_rate=float(outcome.failed[counted].mean()),
            shares=np.bincount(server, minlength=model.width) / requests,
            uncovered=np.bincount(server, is_uncovered, model.width) / requests,
            overloaded=overloaded_server(model, rerun, outcome),
        )


def workers_in(rerun: Rerun, plausible: Sequence[int]) -> int:
    """Return a rerun's number of busy workers.

    Reruns come in pairs, of which one keeps the requests' sizes, so each number gets a whole pair.
    """
    return plausible[rerun.seed // 2 % len(plausible)]
