"""Tunes each site's four parameters of the `thresholds` rule, by TEACHER.

The first three operators and the point-based rules are those of "Population-Based Learning of
Load Balancing Policies for a Distributed Computer System" (Figures 10 to 12).
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from harvest.balancing.policy.format import BalancingPolicy, Site, Thresholds
from harvest.core.arrays import Floats
from harvest.core.compiled import compiled
from harvest.learners.teacher import search
from harvest.migration.replay import SCORE, UNLIMITED, Cases, known_at, least_index, time_taken

# A candidate has a row for each site, as policies.balancing.migrate takes them.
LEAST, MARGIN, SEND_ABOVE, ACCEPT_BELOW = range(4)
TESTS = 288_000
FEWEST_TESTS = 2000
LEARNING_RATE = 0.3
# The paper's three, in its proportions, cannot make a threshold that no parent has, nor pass one
# site's good rule to another. The last two can.
OPERATORS = {
    "mutation": 0.04,
    "crossover-1": 0.34,
    "crossover-half": 0.02,
    "rescale": 0.35,
    "imitate": 0.25,
}


class Migration:
    """The problem, as TEACHER takes it."""

    def __init__(self, known: Cases, rate: float = LEARNING_RATE) -> None:
        self.known, self.rate, self.cases = known, rate, known.own.size
        self.sites, self.highest = known.own.shape[1], float(np.quantile(known.own, 0.99))

    def create(self, random: Generator) -> Floats:
        candidate = random.random((self.sites, 4)) * self.highest
        candidate[:, LEAST] = random.integers(2, size=self.sites)
        return candidate

    def breed(self, first: Floats, second: Floats, random: Generator) -> list[Floats]:
        operator = random.choice(list(OPERATORS), p=list(OPERATORS.values()))
        child, order = first.copy(), random.permutation(self.sites)
        one, half = order[:1], order[: self.sites // 2]
        some = (one, half, order)[random.integers(3)]
        if operator == "mutation":
            child[one, LEAST] = 1 - child[one, LEAST]
        elif operator == "rescale":
            threshold = random.integers(MARGIN, ACCEPT_BELOW + 1)
            scaled = child[some, threshold] * random.lognormal(0, 1.5)
            child[some, threshold] = np.minimum(scaled, UNLIMITED)
        elif operator == "imitate":
            child[some] = second[random.integers(self.sites)]
        else:
            swapped, twin = one if operator == "crossover-1" else half, second.copy()
            child[swapped], twin[swapped] = second[swapped], first[swapped]
            return [child, twin]
        return [child]

    def test(self, candidate: Floats, cases: np.ndarray) -> Floats:
        return self.known.outcomes(candidate, cases).speed_up

    def refine(self, candidate: Floats, cases: np.ndarray, random: Generator) -> Floats:
        known, pupil, draws = self.known, candidate.copy(), random.random(len(cases))
        arrays = known.own, known.remote, known.completion
        _learn_from(pupil, *arrays, known.migration, cases, draws, self.rate)
        return pupil


def learn_rules(cases: Cases, tests: int = TESTS, seed: int = 0) -> Floats:
    """The obvious policy joins the first generation, and is kept unless the search beats it."""
    problem = Migration(cases)
    obvious = least_index(problem.sites)
    found = search(problem, tests, seed, given=[obvious], refine=problem.refine)[-1].best
    return max(obvious, found, key=lambda rules: cases.outcomes(rules).speed_up.mean())


def as_policy(rules: Floats, sites: Sequence[str], home: str) -> BalancingPolicy:
    named = {
        name: Site(
            reference="least" if row[LEAST] else "zero",
            margin=row[MARGIN],
            send_above=row[SEND_ABOVE],
            accept_below=row[ACCEPT_BELOW],
        )
        for name, row in zip(sites, rules, strict=True)
    }
    return BalancingPolicy(
        servers=tuple(sites), score=SCORE, rule=Thresholds(home=home, sites=named)
    )


@compiled
def _learn_from(
    sites: Floats,
    own: Floats,
    remote: Floats,
    completion: Floats,
    migration: float,
    cases: np.ndarray,
    draws: Floats,
    rate: float,
) -> None:
    """Figure 12: after each case, move the thresholds that stood in the way of the best choice."""
    loads, near = np.empty(len(sites)), np.empty(len(sites), np.int64)
    for lesson in range(len(cases)):
        row, home = known_at(own, remote, cases[lesson], loads)
        times, mine = completion[row], sites[home]
        reference = loads.min() if mine[LEAST] else 0.0
        best, count, highest = home, 0, -np.inf
        for site in range(len(sites)):
            if time_taken(times, migration, home, site) < time_taken(times, migration, home, best):
                best = site
            if loads[site] - reference < mine[MARGIN]:
                near[count], count, highest = site, count + 1, max(highest, loads[site])
        if best != home and loads[best] - reference >= mine[MARGIN]:
            mine[MARGIN] += rate * (loads[best] - reference - mine[MARGIN])
        elif best != home and highest > loads[best]:
            mine[MARGIN] -= rate * (mine[MARGIN] - (highest - reference))
        drawn = near[int(draws[lesson] * count)] if count else home
        if drawn == home:
            continue
        pays = time_taken(times, migration, home, drawn) < times[home]
        sent = loads[home] - reference > mine[SEND_ABOVE]
        if sent != pays:
            mine[SEND_ABOVE] += rate * (loads[home] - reference - mine[SEND_ABOVE])
        if sent and (loads[drawn] < sites[drawn, ACCEPT_BELOW]) != pays:
            sites[drawn, ACCEPT_BELOW] += rate * (loads[drawn] - sites[drawn, ACCEPT_BELOW])
