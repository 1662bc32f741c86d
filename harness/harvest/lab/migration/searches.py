"""TEACHER against point-based learning alone and against CMA-ES, on equal numbers of tests.

All three start from random rules. The rivals get several settings, and are credited with the best.
"""

import warnings
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from harvest.core.arrays import Floats
from harvest.learners.teacher import search
from harvest.migration.replay import Cases
from harvest.migration.rules import LEAST
from harvest.migration.tuning import Migration

LEARNING_RATES = (0.01, 0.03, 0.1)
# The size of a population, and the cases that all of it is tested on.
CMA_SETTINGS = ((20, 26), (40, 52))
CMA_STEP = 0.3
LABELS = {"teacher": "TEACHER", "point": "Point-based alone", "cma": "CMA-ES"}


class Point(NamedTuple):
    """The held-out speed-up of what a search, under one setting, found in so many tests."""

    search: str
    setting: str
    tests: int
    speed_up: float


def compare(training: Cases, held_out: Cases, budgets: Sequence[int], seed: int) -> list[Point]:
    """Run every search under each of its settings, and score it after each budget."""
    problem = Migration(training)
    searches = {("teacher", ""): _teacher(problem, budgets, seed)}
    for rate in LEARNING_RATES:
        searches["point", f"rate {rate}"] = _point_based(Migration(training, rate), budgets, seed)
    for size, batch in CMA_SETTINGS:
        searches["cma", f"{size} × {batch}"] = _cma(problem, budgets, seed, size, batch)

    points = []
    for (name, setting), found in searches.items():
        for tests, rules in zip(budgets, found, strict=True):
            speed_up = float(held_out.outcomes(rules).speed_up.mean())
            points.append(Point(name, setting, tests, speed_up))
    return points


def _teacher(problem: Migration, budgets: Sequence[int], seed: int) -> Iterator[Floats]:
    """TEACHER plans for its whole budget, so it starts afresh for each."""
    for budget in budgets:
        generations = search(problem, budget, seed, refine=problem.refine)
        yield generations[-1].best


def _point_based(problem: Migration, budgets: Sequence[int], seed: int) -> Iterator[Floats]:
    random = np.random.default_rng(seed)
    rules = problem.create(random)
    for more in np.diff(budgets, prepend=0):
        rules = problem.refine(rules, random.integers(problem.cases, size=more), random)
        yield rules


def _cma(
    problem: Migration, budgets: Sequence[int], seed: int, size: int, batch: int
) -> Iterator[Floats]:
    """A diagonal covariance and thresholds on a log scale served it best."""
    with warnings.catch_warnings(action="ignore"):
        import cma

    def decoded(vector: Floats) -> Floats:
        table = vector.reshape(-1, 4)
        rules = np.exp(6 * table) * problem.highest / 2
        rules[:, LEAST] = table[:, LEAST] > 0
        return np.asarray(rules)

    random = np.random.default_rng(seed)
    # CMA-ES draws from our generator, and a seed of NaN keeps it from seeding numpy's global one.
    options = {
        "popsize": size,
        "CMA_diagonal": True,
        "verbose": -9,
        "seed": np.nan,
        "randn": lambda *shape: random.standard_normal(shape),
    }
    strategy = cma.CMAEvolutionStrategy(np.zeros(4 * problem.sites), CMA_STEP, options)
    spent = 0
    for budget in budgets:
        # Its last generation may run past the budget, in its favour.
        while spent < budget:
            vectors = strategy.ask()
            cases = random.integers(problem.cases, size=batch)
            strategy.tell(vectors, [-problem.test(decoded(one), cases).mean() for one in vectors])
            spent += size * batch
        yield decoded(strategy.mean)


def curves(found: pd.DataFrame) -> pd.DataFrame:
    """Return the best setting's mean speed-up, by budget (rows) and search (columns)."""
    means = found.groupby(["search", "setting", "tests"], dropna=False)["speed_up"].mean()
    return means.groupby(["search", "tests"]).max().unstack("search")[list(LABELS)]


def tests_to_reach(curve: "pd.Series[float]", level: float) -> float:
    """Interpolate the tests that reach a level. A search that never does gets twice its most."""
    best_so_far = curve.cummax().to_numpy()
    log_budgets = np.log(curve.index.to_numpy())
    never = log_budgets[-1] + np.log(2)
    return float(np.exp(np.interp(level, best_so_far, log_budgets, right=never)))
