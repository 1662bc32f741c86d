"""Tunes the prices in a learned policy's score, by a population search."""

from dataclasses import replace

import numpy as np

from harvest.balancing.estimate.study import Study
from harvest.balancing.learn.objective import RERUNS, Objective
from harvest.balancing.learn.scores import Price, Scores
from harvest.balancing.policy.format import BalancingPolicy
from harvest.balancing.policy.programs import program_for
from harvest.core.arrays import Floats
from harvest.learners import teacher

# The search's budget.
REPLAYS = 1200
# Each server also gets a bias, unless there are so many that those would be fitted to noise.
MOST_BIASES = 8
# A point of the search holds the logarithms of factors: on each default price, and then, at this
# scale, on each server's score.
BIAS_SCALE = 0.1
LARGEST_LOGARITHM = 4
FIRST_STEP = 0.9


def tune_price(study: Study, objective: Objective, scores: Scores, seed: int) -> BalancingPolicy:
    """Return the policy with the prices and biases that did best."""
    prices = len(Price())
    biases = len(scores.curves) if len(scores.curves) <= MOST_BIASES else 0
    servers = study.log.servers
    untuned = study.candidates.lua("learned", scores.policy(Price()))

    def policy_at(point: Floats) -> BalancingPolicy:
        point = np.clip(point, -LARGEST_LOGARITHM, LARGEST_LOGARITHM)
        price = Price(*(np.exp(point[:prices]) * Price()))
        bias = np.exp(BIAS_SCALE * point[prices:]) if biases else None
        return scores.policy(price, bias)

    def merits(point: Floats, reruns: np.ndarray) -> Floats:
        # Only the terms differ, so the requests need not be sorted into types again.
        terms = program_for(policy_at(point), servers).terms
        candidate = replace(untuned, program=untuned.program._replace(terms=terms))
        return -objective(candidate, reruns)

    start = np.zeros(prices + biases)
    problem = teacher.Vectors(start, FIRST_STEP, RERUNS, merits)
    schedule = teacher.Schedule(least_cases=3)
    generations = teacher.search(problem, REPLAYS, seed, schedule, [start], spread=True)
    return policy_at(generations[-1].best)
