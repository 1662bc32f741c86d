"""What must hold for every estimator in the registry. A new one is held to it by being there."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import harvest
from harvest.bandits.decisions import Decisions
from harvest.bandits.estimators import ESTIMATORS, Estimator, WeightedLog
from harvest.bandits.estimators.cells import Cells
from harvest.bandits.off_policy import OffPolicy
from harvest.bandits.propensities import from_log

every_estimator = pytest.mark.parametrize("name", ESTIMATORS)
seeds = st.integers(0, 2**32)
ACTIONS = 3


@dataclass
class Bandit:
    """A random problem, with a row for each decision and a column for each action."""

    logging: np.ndarray
    target: np.ndarray
    expected_cost: np.ndarray
    predicted: np.ndarray
    action: np.ndarray
    cost: np.ndarray

    @classmethod
    def drawn(cls, seed, count=600):
        random = np.random.default_rng(seed)
        logging = 0.1 + 0.7 * random.dirichlet(np.ones(ACTIONS), count)
        target = random.dirichlet([1, 1, 3], count)
        expected_cost = random.uniform(1, 2, (count, ACTIONS)) + np.arange(ACTIONS)
        action = (random.random((count, 1)) > logging.cumsum(axis=1)).sum(axis=1)
        cost = expected_cost[np.arange(count), action] * random.uniform(0.5, 1.5, count)
        return cls(logging, target, expected_cost, expected_cost, action, cost)

    @property
    def truth(self):
        return (self.target * self.expected_cost).sum(axis=1).mean()

    @property
    def propensity(self):
        return self.logging[np.arange(len(self.action)), self.action]

    def estimate(self, name, levels=()):
        log = Decisions(list("ABC"), self.action, self.cost, pl.DataFrame())
        study = OffPolicy(log, from_log(log, self.propensity), 3, levels, self.predicted)
        return study.estimate("target", self.target, name)


def figures(estimate):
    return np.array([estimate.mean, estimate.low, estimate.high, estimate.p99, estimate.p99_low])


@every_estimator
def test_it_is_right_on_average(name):
    bandits = [Bandit.drawn(seed) for seed in range(100)]
    errors = [bandit.estimate(name).mean / bandit.truth - 1 for bandit in bandits]
    assert abs(np.mean(errors)) < 0.015


@every_estimator
def test_its_interval_holds_the_truth_even_if_the_model_is_wrong(name):
    covered = 0
    for seed in range(100):
        bandit = Bandit.drawn(seed)
        found = replace(bandit, predicted=bandit.predicted[:, ::-1]).estimate(name)
        covered += found.low <= bandit.truth <= found.high
    assert covered >= 90


@every_estimator
def test_the_logging_policy_seldom_seems_better_or_worse_than_itself(name):
    false_alarms = 0
    for seed in range(100):
        bandit = Bandit.drawn(seed)
        found = replace(bandit, target=bandit.logging).estimate(name)
        false_alarms += not found.difference_low - 1e-9 <= 0 <= found.difference_high + 1e-9
    assert false_alarms <= 5


@every_estimator
@given(seed=seeds, factor=st.sampled_from([1e-3, 60, 1e6]))
def test_the_unit_of_cost_makes_no_difference(name, seed, factor):
    bandit = Bandit.drawn(seed)
    scaled = replace(bandit, cost=factor * bandit.cost, predicted=factor * bandit.predicted)
    assert figures(scaled.estimate(name)) == pytest.approx(factor * figures(bandit.estimate(name)))


@every_estimator
@given(seed=seeds, order=st.permutations(range(ACTIONS)))
def test_the_order_of_actions_makes_no_difference(name, seed, order):
    bandit = Bandit.drawn(seed)
    reordered = replace(
        bandit,
        logging=bandit.logging[:, order],
        target=bandit.target[:, order],
        predicted=bandit.predicted[:, order],
        action=np.argsort(order)[bandit.action],
    )
    assert figures(reordered.estimate(name)) == pytest.approx(figures(bandit.estimate(name)))


@every_estimator
def test_the_layout_of_a_target_in_memory_makes_no_difference(name):
    bandit = Bandit.drawn(0)
    one_row = np.broadcast_to([0.2, 0.3, 0.5], bandit.target.shape)
    expected = figures(replace(bandit, target=one_row).estimate(name))
    for layout in "CF":
        found = replace(bandit, target=one_row.copy(layout)).estimate(name)
        assert figures(found) == pytest.approx(expected)


@every_estimator
@given(seed=seeds)
def test_intervals_nest_and_quantiles_rise(name, seed):
    found = Bandit.drawn(seed).estimate(name, levels=[0.5, 0.9])
    assert found.simultaneous_low < found.low < found.mean < found.high < found.simultaneous_high
    assert found.quantiles["p50"] <= found.quantiles["p90"] <= found.p99
    assert found.p99_low <= found.p99 <= found.p99_high


@every_estimator
def test_its_distribution_agrees_with_its_mean(name):
    bandit = Bandit.drawn(0, count=20_000)
    log = WeightedLog(bandit.action, bandit.propensity, bandit.target)
    cells = Cells(bandit.action, lambda: bandit.predicted)
    mass = ESTIMATORS[name].mass(log, cells)(np.arange(len(log)))
    assert mass.mean() == pytest.approx(1, abs=0.02)
    assert (mass * bandit.cost).mean() == pytest.approx(bandit.estimate(name).mean, rel=0.01)


@every_estimator
def test_it_leaves_its_inputs_alone(name):
    bandit = Bandit.drawn(0)
    bandit.estimate(name)
    for after, before in zip(vars(bandit).values(), vars(Bandit.drawn(0)).values(), strict=True):
        assert (after == before).all()


def test_a_class_and_a_registry_line_make_a_new_estimator(monkeypatch):
    class Clipped(Estimator):
        def terms(self, log, cost, model):
            return np.minimum(log.weight, 1.5) * cost

        def mass(self, log, cells):
            return lambda rows: np.minimum(log.weight[rows], 1.5)

    monkeypatch.setitem(ESTIMATORS, "clipped", Clipped())
    table = pd.DataFrame({"action": ["A", "B"] * 200, "cost": [4, 1] * 200, "probability": 0.5})
    (found,) = harvest.evaluate(table, ["only:A"], estimators=["clipped"]).estimates
    assert (found.mean, found.p99, found.verdict) == (3, 4, "supported")
