"""The cost by which training compares policies, on short replays of the log."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from harvest.balancing.estimate.baseline import FAILURE_COST
from harvest.balancing.estimate.candidates import Candidate
from harvest.balancing.estimate.replayed import workers_in
from harvest.balancing.estimate.study import Study
from harvest.balancing.estimate.verdicts import MOST_UNCOVERED, TINY
from harvest.balancing.fit.upstream_model import Rerun
from harvest.balancing.sim import engine
from harvest.core.arrays import Floats

RERUNS = 12
REQUESTS_IN_RERUN = 5000
# Every third rerun has this many times the traffic, so that a policy is ready for a busier day.
HEAVIER = 1.25
# It keeps the logged traffic if more would make least_conn this many times as costly.
SWAMPED = 2.5
# The most that a rerun can cost: least_conn's in seconds, and another's as the log of its ratio.
MOST_REFERENCE_COST = 1e6
MOST_LOG_RATIO = 5.0
# A policy that strays past the loads that the log covers could not be recommended. So beyond half
# of what a verdict allows, the share of such requests is charged at this rate.
FREE_UNCOVERED = MOST_UNCOVERED / 2
UNCOVERED_COST = 10.0


class _Run(NamedTuple):
    cost: float
    # The share of requests that met more load than the log covers.
    uncovered: float


class Objective:
    """Gives a candidate's cost in each of some reruns, as the log of its ratio to least_conn's."""

    def __init__(self, study: Study) -> None:
        replayer = study.replayer
        self.upstream_model = study.upstream_model
        self.covered = replayer.covered
        self.workers = replayer.workers
        self.failure_cost = FAILURE_COST * replayer.logged_mean

        least_conn = study.candidates.stock("least_conn")
        self.reruns = [self._stretch(seed, 1) for seed in range(RERUNS)]
        self.is_heavier = np.zeros(RERUNS, bool)
        for seed in range(2, RERUNS, 3):
            heavier = self._stretch(seed, HEAVIER)
            usual_cost = self._run(least_conn, self.reruns[seed]).cost
            if self._run(least_conn, heavier).cost < SWAMPED * usual_cost:
                self.reruns[seed] = heavier
                self.is_heavier[seed] = True
        costs = [self._run(least_conn, rerun).cost for rerun in self.reruns]
        self.reference_costs = np.minimum(costs, MOST_REFERENCE_COST)

    def __call__(self, candidate: Candidate, reruns: np.ndarray) -> Floats:
        runs = [self._run(candidate, self.reruns[number]) for number in reruns]
        costs = np.array([run.cost for run in runs])
        ratios = np.minimum(np.log(costs / self.reference_costs[reruns]), MOST_LOG_RATIO)
        straying = np.maximum(np.array([run.uncovered for run in runs]) - FREE_UNCOVERED, 0)
        # More traffic than the log's is bound to stray.
        straying[self.is_heavier[reruns]] = 0
        return np.asarray(ratios + UNCOVERED_COST * straying)

    def _stretch(self, seed: int, traffic: float) -> Rerun:
        """Return part of a rerun. The parts move through the log as the seed grows."""
        rerun = self.upstream_model.rerun(seed, traffic)
        first = max(len(rerun.order) - REQUESTS_IN_RERUN, 0) * seed // (RERUNS - 1)
        part = slice(first, first + REQUESTS_IN_RERUN)
        requests = engine.Requests(*(column[part] for column in rerun.requests))
        return replace(
            rerun, requests=requests, order=rerun.order[part], outside=rerun.outside[part]
        )

    def _run(self, candidate: Candidate, rerun: Rerun) -> _Run:
        proxy = candidate.proxy_with(workers_in(rerun, self.workers))
        outcome = self.upstream_model.run(rerun, candidate.program, proxy)
        uncovered = (outcome.load > self.covered[outcome.server]).mean()
        if outcome.burst:
            return _Run(np.inf, uncovered)
        cost = outcome.latency.mean() + self.failure_cost * outcome.failed.mean() + TINY
        return _Run(cost, uncovered)
