"""Tunes a learned policy's prices, and stock Nginx's weights, on replays of the log."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from harvest.balancing.estimate.replayed import MOST_UNCOVERED, Candidate
from harvest.balancing.estimate.study import Study
from harvest.balancing.fit.upstream_model import Rerun
from harvest.balancing.learn.scores import FAILURE_COST, Price, Scores
from harvest.balancing.log.nginx_requests import REAL_ADDRESS
from harvest.balancing.policy.format import BalancingPolicy, Stock, StockMethod
from harvest.balancing.policy.programs import program_for
from harvest.balancing.policy.specs import stock_policy, stock_spec
from harvest.balancing.sim import engine
from harvest.core.arrays import Floats
from harvest.core.estimates import NEAR_TIE
from harvest.core.parallel import in_parallel
from harvest.learners import teacher

RERUNS = 12
REQUESTS_IN_RERUN = 5000
# Every third rerun has this much more traffic, unless that would swamp least_conn too.
HEAVIER, SWAMPED = 1.25, 2.5
COLLAPSE, STRAYING_COST = 5.0, 10.0
REPLAYS = 1200
# With more servers, a bias for each would be fitted to noise.
MOST_BIASES = 8
BIAS_SCALE = 0.1
HEAVIEST_WEIGHT = 10


class Objective:
    """A candidate's cost on each of some reruns, as the log of its ratio to least_conn's.

    One that strays too often past the loads that the log shows could not be recommended.
    """

    def __init__(self, study: Study) -> None:
        self.upstream_model, self.covered = study.upstream_model, study.replayer.covered
        self.failure_cost = FAILURE_COST * study.replayer.logged_mean
        usual = stock_candidate(study, Stock(method="least_conn", weights={}))
        self.reruns, self.as_logged = (
            [self._stretch(seed, 1) for seed in range(RERUNS)],
            np.ones(RERUNS, bool),
        )
        for seed in range(2, RERUNS, 3):
            heavier = self._stretch(seed, HEAVIER)
            if self._run(usual, heavier)[0] < SWAMPED * self._run(usual, self.reruns[seed])[0]:
                self.reruns[seed], self.as_logged[seed] = heavier, False
        self.baselines = np.minimum([self._run(usual, rerun)[0] for rerun in self.reruns], 1e6)

    def __call__(self, candidate: Candidate, reruns: np.ndarray) -> Floats:
        costs, uncovered = np.array([self._run(candidate, self.reruns[n]) for n in reruns]).T
        straying = np.maximum(uncovered - MOST_UNCOVERED / 2, 0) * self.as_logged[reruns]
        ratios = np.minimum(np.log(costs / self.baselines[reruns]), COLLAPSE)
        return np.asarray(ratios + STRAYING_COST * straying)

    def _stretch(self, seed: int, traffic: float) -> Rerun:
        rerun = self.upstream_model.rerun(seed, traffic)
        first = max(len(rerun.order) - REQUESTS_IN_RERUN, 0) * seed // (RERUNS - 1)
        part = slice(first, first + REQUESTS_IN_RERUN)
        requests = engine.Requests(*(column[part] for column in rerun.requests))
        return replace(
            rerun, requests=requests, order=rerun.order[part], outside=rerun.outside[part]
        )

    def _run(self, candidate: Candidate, rerun: Rerun) -> tuple[float, float]:
        """The cost, and the share of requests that met more load than the log covers."""
        proxy = candidate.proxy._replace(workers=candidate.workers or 1)
        outcome = self.upstream_model.run(rerun, candidate.program, proxy)
        cost = outcome.latency.mean() + self.failure_cost * outcome.failed.mean() + 1e-9
        uncovered = (outcome.load > self.covered[outcome.server]).mean()
        return np.inf if outcome.burst else cost, uncovered


def stock_candidate(study: Study, stock: Stock) -> Candidate:
    """As it is exported, with a zone."""
    policy, drained = stock_policy(stock, study.weights)
    return study.candidate("stock", policy, drained, shares_counts=True)


def tune_price(study: Study, objective: Objective, scores: Scores, seed: int) -> BalancingPolicy:
    """By a population search, on logarithms."""
    servers, prices = study.log.servers, len(Price())
    first = study.candidate("learned", scores.policy(Price()), (), shares_counts=True)

    def policy(point: Floats) -> BalancingPolicy:
        point = np.clip(point, -4, 4)
        bias = np.exp(BIAS_SCALE * point[prices:]) if len(point) > prices else None
        return scores.policy(Price(*(np.exp(point[:prices]) * Price())), bias)

    def merits(point: Floats, reruns: np.ndarray) -> Floats:
        terms = program_for(policy(point), servers).terms
        return -objective(replace(first, program=first.program._replace(terms=terms)), reruns)

    start = np.zeros(prices + len(scores.curves) * (len(scores.curves) <= MOST_BIASES))
    problem, schedule = teacher.Vectors(start, 0.9, RERUNS, merits), teacher.Schedule(least_cases=3)
    return policy(teacher.search(problem, REPLAYS, seed, schedule, [start], spread=True)[-1].best)


def tune_stock(study: Study, objective: Objective, scores: Scores) -> Stock:
    """The plainest directive and weights that come within a near tie of the best."""
    options = list({stock_spec(stock): stock for stock in _stock_options(study, scores)}.values())
    candidates = [stock_candidate(study, stock) for stock in options]
    costs = np.array(in_parallel(lambda one: objective(one, np.arange(RERUNS)).mean(), candidates))
    plain = np.array([not stock.weights for stock in options])
    return options[int((costs <= costs.min() + NEAR_TIE * plain).argmax())]


def _stock_options(study: Study, scores: Scores) -> Iterator[Stock]:
    upstream = study.log.upstream
    methods: list[StockMethod] = ["least_conn", "round_robin"]
    # An Nginx that has least_time shows it by using it.
    methods += ["least_time"] if upstream.method == "least_time" else []
    methods.sort(key=lambda method: method != upstream.method)
    yield from (Stock(method=method, weights={}) for method in methods)

    # Weights could not be written back to servers that the config gives by name.
    lines = [words[1] for words in upstream.directives if words[0] == "server"]
    if not all(re.match(REAL_ADDRESS, line) or re.fullmatch("[0-9.]+", line) for line in lines):
        return
    names = [name for name in scores.curves if study.weights[name]]
    capacity, work = np.array(
        [(scores.curves[n].capacity, scores.curves[n].mean_work) for n in names]
    ).T
    risky = [name for name in names if any(name in (kind.risk or ()) for kind in scores.requests)]
    drains = [[], risky] if 0 < len(risky) < len(names) else [[]]
    for method, size, speed, drained in itertools.product(
        methods, (0, 1), (0, 0.5, 1, 2, 3), drains
    ):
        merit = capacity**size / work**speed
        weights = np.maximum(np.round(HEAVIEST_WEIGHT * merit / merit.max()), 1).astype(int)
        given = dict(zip(names, (weights // np.gcd.reduce(weights)).tolist(), strict=True))
        yield Stock(method=method, weights=given | dict.fromkeys(drained, 0))
