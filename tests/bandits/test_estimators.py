import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import brentq
from scipy.signal import lfilter
from scipy.stats import lognorm

import harvest
from harvest import Columns, InputError
from harvest.bandits.decisions import Decisions
from harvest.bandits.estimators import ESTIMATORS
from harvest.bandits.off_policy import OffPolicy
from harvest.bandits.propensities import from_log

ALL = list(ESTIMATORS)
# Of the mixture of lognormals in the coverage test.
TRUE_P99 = brentq(lambda t: lognorm.sf(t * np.exp(0.125) / [1, 2], 0.5) @ [0.2, 0.8] - 0.01, 1, 20)


def rows(*cells, columns=("action", "cost", "probability")):
    return pd.DataFrame(cells, columns=columns[: len(cells[0])])


def confounded(count=6000, seed=0):
    """Big jobs mostly go to B, and cost more anywhere. Always B costs 2.0; the best policy 1.75."""
    random = np.random.default_rng(seed)
    big = random.random(count) < 0.5
    chance_of_b = np.where(big, 0.8, 0.2)
    is_b = random.random(count) < chance_of_b
    mean = np.where(big, np.where(is_b, 2.5, 4), np.where(is_b, 1.5, 1))
    return pd.DataFrame(
        {
            "job": np.where(big, "big", "small"),
            "action": np.where(is_b, "B", "A"),
            "cost": mean * random.uniform(0.5, 1.5, count),
            "probability": np.where(is_b, chance_of_b, 1 - chance_of_b),
        }
    )


def test_an_action_never_taken_cannot_be_known():
    found = harvest.evaluate(rows(("A", 0.1, 1), ("A", 0.3, 1)), ["only:B"], estimators=ALL)
    assert all(e.mean is None and e.reason.startswith("cannot be known") for e in found.estimates)
    assert found.recommended is None


@pytest.mark.parametrize("probability", [(), (0.5,)])
def test_a_uniform_log_gives_the_actions_own_mean(probability):
    log = rows(*((a, c, *probability) for a, c in [("A", 0.1), ("B", 0.4), ("A", 0.3), ("B", 0.6)]))
    found = harvest.evaluate(log, ["only:A"], estimators=ALL)
    assert list(found.results["mean"]) == pytest.approx([0.2] * 4)
    assert set(found.results["verdict"]) == {"extrapolated"}


def test_doubly_robust_may_leave_the_range_of_costs_and_says_why():
    log = rows(("A", 0, 0.5, 1), columns=("action", "cost", "probability", "model_A"))
    (estimate,) = harvest.evaluate(log, ["only:A"], predictions="model_").estimates
    assert estimate.mean == -1
    assert "outside the logged outcomes" in estimate.reason


@pytest.mark.parametrize("probability", [None, "none"])
def test_every_estimator_undoes_confounding(probability):
    columns = Columns(probability=probability)
    found = harvest.evaluate(
        confounded(), ["only:B"], estimators=ALL, quantiles=[0.5], columns=columns
    )
    assert found.facts["probabilities"] == ("regression" if probability else "log")
    # Under B the cost is uniform on 0.75 to 2.25 or on 1.25 to 3.75, with equal chance.
    for row in found.results.to_dict("records"):
        assert row["low"] < 2 < row["high"]
        assert row["simultaneous_low"] <= row["low"]
        assert row["p50"] == pytest.approx(1.875, abs=0.08)
        assert row["p99"] == pytest.approx(3.7, abs=0.04)


def test_a_reward_is_a_cost_turned_over():
    log = confounded(2000)
    cost = harvest.evaluate(log, quantiles=[0.01])
    reward = harvest.evaluate(log.assign(reward=-log.pop("cost")))
    assert reward.recommended == cost.recommended
    for own, other in [
        ("mean", "mean"),
        ("low", "high"),
        ("difference_high", "difference_low"),
        ("p99", "p1"),
    ]:
        assert list(reward.results[own]) == pytest.approx(list(-cost.results[other]))


def test_policies_may_be_series_frames_or_columns():
    log = confounded(1000)
    log["mine"] = np.where(log["job"] == "big", "B", "A")
    policies = {
        "series": log["mine"],
        "frame": pd.get_dummies(log["mine"]),
        "column": "column:mine",
    }
    assert harvest.evaluate(log, policies, estimators=["ips"]).results["mean"].nunique() == 1


@pytest.mark.parametrize("probability", [None, "none"])
def test_a_rule_that_never_explored_answers_only_for_itself(probability):
    log = confounded().query("probability > 0.5").assign(probability=1)
    found = harvest.evaluate(
        log, ["only:B", "column:action"], columns=Columns(probability=probability)
    )
    assert found.estimates[0].mean is None
    assert found.estimates[1].mean == pytest.approx(log["cost"].mean(), rel=0.01)


def test_probabilities_that_contradict_the_log_are_refused():
    with pytest.raises(InputError, match="contradict the log"):
        harvest.evaluate(confounded().assign(probability=0.2))


@pytest.mark.parametrize("memory", [0.9, 0.99])
@pytest.mark.parametrize("estimator", ALL)
def test_intervals_cover_the_truth_on_autocorrelated_data(estimator, memory):
    count, trials, covered, tails = 8000, 400, 0, 0
    target = np.tile([0.2, 0.8], (count, 1))
    for seed in range(trials):
        random = np.random.default_rng(seed)
        drift = lfilter([np.sqrt(1 - memory**2)], [1, -memory], random.normal(size=count + 1000))
        action = (random.random(count) < 0.4).astype(int)
        cost = (1 + action) * np.exp(0.3 * drift[1000:] + 0.4 * random.normal(size=count) - 0.125)
        log = Decisions(["A", "B"], action, cost, pl.DataFrame())
        found = OffPolicy(log, from_log(log, np.where(action, 0.4, 0.6))).estimate(
            "", target, estimator
        )
        covered += found.low <= 1.8 <= found.high
        tails += found.p99_low <= TRUE_P99 <= found.p99_high
    print(f"coverage {estimator} {memory}: mean {covered / trials}, p99 {tails / trials}")
    assert covered / trials >= 0.92
    assert tails / trials >= 0.92


def test_a_trained_policy_is_scored_only_on_rows_it_never_saw(command, tmp_path):
    confounded().to_csv(tmp_path / "log.csv", index=False)
    trained = command.json("train", tmp_path / "log.csv", "--out", tmp_path / "policy.json")
    assert trained["recommended"] == "learned"
    assert trained["results"][0]["low"] < 1.75 < trained["results"][0]["high"]
    again = harvest.evaluate(tmp_path / "log.csv", [str(tmp_path / "policy.json")])
    assert again.facts["decisions"] == trained["decisions"] == 1800
    policy = harvest.load_policy(tmp_path / "policy.json")
    assert list(harvest.decide(policy, pd.DataFrame({"job": ["BIG", "small"]}))) == ["B", "A"]


def test_training_does_not_overwrite_its_input(command, tmp_path):
    (tmp_path / "log.csv").write_text("action,cost\n")
    assert "is an input" in command.refusal(
        "train", tmp_path / "log.csv", "--out", tmp_path / "log.csv"
    )


def test_the_plan_follows_equation_1():
    (row,) = harvest.plan([10**6], epsilon=0.04, decisions=1_700_000).to_dict("records")
    assert row["off_policy"] == pytest.approx(np.sqrt(2 / 68_000 * np.log(2e7)))
    assert row["ab_test"] == pytest.approx(2 * np.sqrt(10 / 17 * np.log(2e7)))
    assert harvest.plan([10**6], epsilon=0.04, error=row["off_policy"])["off_policy"][
        0
    ] == pytest.approx(1.7e6)
