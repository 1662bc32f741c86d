"""This module tunes each site's thresholds by TEACHER, a search that breeds the best rules.

Mutation and the two crossovers are those of Figures 10 and 11 of "Population-Based Learning of
Load Balancing Policies for a Distributed Computer System".
"""

import numpy as np
from numpy.random import Generator

from harvest.core.arrays import Floats
from harvest.learners.teacher import search
from harvest.migration.point_based import refine_rules
from harvest.migration.replay import Cases
from harvest.migration.rules import ACCEPT_BELOW, LEAST, MARGIN, PARAMETERS, UNLIMITED, least_index

TESTS = 288_000
FEWEST_TESTS = 2000
LEARNING_RATE = 0.3
# These are the chances of each way to breed. The paper's three, in its proportions, cannot make a
# threshold that no parent has, nor pass one site's good rule to another. The last two can.
OPERATORS = {
    "mutation": 0.04,
    "crossover-1": 0.34,
    "crossover-half": 0.02,
    "rescale": 0.35,
    "imitate": 0.25,
}
# A rescaled threshold's logarithm changes with this standard deviation.
RESCALING = 1.5
# Random thresholds lie between 0 and this quantile of the indices.
HIGHEST_QUANTILE = 0.99


class Migration:
    """This is the problem as TEACHER takes it: a candidate is rules, and its merit is speed-up."""

    def __init__(self, known: Cases, rate: float = LEARNING_RATE) -> None:
        self.known = known
        self.rate = rate
        self.cases = known.own.size
        self.sites = known.sites
        self.highest = float(np.quantile(known.own, HIGHEST_QUANTILE))

    def create(self, random: Generator) -> Floats:
        """Draw rules at random."""
        rules = random.random((self.sites, PARAMETERS)) * self.highest
        rules[:, LEAST] = random.integers(2, size=self.sites)
        return rules

    def breed(self, first: Floats, second: Floats, random: Generator) -> list[Floats]:
        """Make one or two children, by an operator and on sites that are drawn at random."""
        operator = random.choice(list(OPERATORS), p=list(OPERATORS.values()))
        every_site = random.permutation(self.sites)
        one_site = every_site[:1]
        half_the_sites = every_site[: self.sites // 2]
        some_sites = (one_site, half_the_sites, every_site)[random.integers(3)]
        match operator:
            case "mutation":
                return [_with_other_reference(first, one_site)]
            case "crossover-1":
                return _crossed(first, second, one_site)
            case "crossover-half":
                return _crossed(first, second, half_the_sites)
            case "rescale":
                return [_rescaled(first, some_sites, random)]
            case _:
                return [_imitating(first, some_sites, second[random.integers(self.sites)])]

    def test(self, candidate: Floats, cases: np.ndarray) -> Floats:
        """Return the speed-up of each case."""
        return self.known.outcomes(candidate, cases).speed_up

    def refine(self, candidate: Floats, cases: np.ndarray, random: Generator) -> Floats:
        """Improve rules by point-based learning."""
        return refine_rules(candidate, self.known, cases, self.rate, random)


def learn_rules(cases: Cases, tests: int = TESTS, seed: int = 0) -> Floats:
    """Search for the rules with the best speed-up, and keep "least index" unless they beat it."""
    problem = Migration(cases)
    obvious = least_index(problem.sites)
    generations = search(problem, tests, seed, given=[obvious], refine=problem.refine)
    candidates = [obvious, generations[-1].best]
    return max(candidates, key=lambda rules: cases.outcomes(rules).speed_up.mean())


def _with_other_reference(parent: Floats, sites: np.ndarray) -> Floats:
    child = parent.copy()
    child[sites, LEAST] = 1 - child[sites, LEAST]
    return child


def _crossed(first: Floats, second: Floats, sites: np.ndarray) -> list[Floats]:
    child = first.copy()
    child[sites] = second[sites]
    twin = second.copy()
    twin[sites] = first[sites]
    return [child, twin]


def _rescaled(parent: Floats, sites: np.ndarray, random: Generator) -> Floats:
    threshold = random.integers(MARGIN, ACCEPT_BELOW + 1)
    factor = random.lognormal(0, RESCALING)
    child = parent.copy()
    child[sites, threshold] = np.minimum(parent[sites, threshold] * factor, UNLIMITED)
    return child


def _imitating(parent: Floats, sites: np.ndarray, rule: Floats) -> Floats:
    child = parent.copy()
    child[sites] = rule
    return child
