"""Waits are judged against the outcomes that were hidden from the estimator."""

import numpy as np
import pytest

import harvest
from harvest.lab.waiting.machines import synthetic_incidents
from harvest.waiting.columns import WaitColumns, read_wait_table
from harvest.waiting.downtime import WaitStudy
from harvest.waiting.incidents import to_waits

FLEET = synthetic_incidents(12_000, seed=1)


def true_mean(fleet, minutes):
    lost = fleet.recovery_min.where(fleet.recovery_min <= minutes, minutes + fleet.reboot_cost_min)
    return 60 * (fleet.vms * lost).mean()


def logged_with(fleet, minutes):
    back = fleet.recovery_min <= minutes
    return fleet.assign(
        waited_min=minutes, came_back=back, recovery_min=fleet.recovery_min.where(back)
    )


def fixed_estimate(table, minutes):
    study = WaitStudy(
        to_waits(read_wait_table(table, WaitColumns()), WaitColumns()), [60 * minutes]
    )
    return study.estimate("", study.fixed(60 * minutes), 1)


def test_one_long_wait_gives_every_shorter_one_exactly():
    fleet = FLEET[:50]
    found = harvest.wait(fleet)
    assert found.results["policy"].tolist() == [f"{n}min" for n in range(1, 11)]
    assert found.results["mean"].tolist() == pytest.approx(
        [true_mean(fleet, n) for n in range(1, 11)]
    )
    assert found.policy is None


def test_random_waits_give_no_bias_where_averaging_what_was_revealed_does():
    fleet, random = FLEET[:1500], np.random.default_rng(0)
    logs = [logged_with(fleet, random.integers(1, 10, len(fleet))) for _ in range(30)]
    truth = true_mean(fleet, 7)
    assert np.mean([fixed_estimate(log, 7).mean for log in logs]) == pytest.approx(truth, rel=0.006)
    assert true_mean(fleet[logs[0].came_back | (logs[0].waited_min >= 7)], 7) < 0.85 * truth


@pytest.mark.parametrize("jitter", [0, 0.3])
def test_waits_that_followed_the_context_give_no_bias(jitter):
    random = np.random.default_rng(4)
    hopeless = (FLEET.signal == "disk") | (FLEET.past_failures > 1)
    waits = np.where(hopeless & (random.random(len(FLEET)) < 0.85), 1, 10)
    log = logged_with(FLEET, waits - jitter * random.random(len(FLEET)))
    truth = true_mean(FLEET, 8)
    assert fixed_estimate(log, 8).mean == pytest.approx(truth, rel=0.012)
    blind = fixed_estimate(log.drop(columns=["signal", "past_failures"]), 8)
    assert blind.mean < 0.96 * truth


def test_a_wait_that_a_kind_of_machine_never_got_cannot_be_known():
    log = logged_with(FLEET[:2000], np.where(FLEET.os[:2000] == "linux", 3, 10))
    assert fixed_estimate(log, 3).verdict == "supported"
    for minutes, why in [(5, "all of their kind"), (11, "longer than 10min")]:
        found = fixed_estimate(log, minutes)
        assert (found.mean, found.verdict) == (None, "extrapolated")
        assert found.reason.startswith("cannot be known") and why in found.reason


def test_the_learned_policy_is_as_good_on_new_incidents_as_it_says():
    past, future = FLEET[:3000], FLEET[3000:]
    found = harvest.wait(logged_with(past, np.random.default_rng(2).integers(1, 10, len(past))))
    waits = harvest.decide(found.policy, future).str.removesuffix("min").astype(float)
    truth, said = true_mean(future, waits.to_numpy()), found.estimates[-1]
    assert found.recommended == said.policy == "learned"
    assert said.low < truth < said.high
    assert truth < 0.92 * min(true_mean(future, n) for n in range(1, 11))


def test_a_context_that_says_nothing_leaves_a_fixed_wait_recommended():
    fleet = FLEET[:1500]
    noise = np.random.default_rng(3).random((8, len(fleet)))
    log = fleet[["waited_min", "recovery_min"]].assign(
        reboot_cost_min=9, **{f"x{n}": v for n, v in enumerate(noise)}
    )
    assert harvest.wait(log).recommended in ("3min", "4min", "5min")


def test_what_was_known_only_afterwards_is_not_context():
    fleet = FLEET[:50]
    lost = fleet.recovery_min.fillna(10 + fleet.reboot_cost_min)
    leaky = fleet.assign(
        sla_seconds=60 * lost,
        root_cause=np.where(fleet.came_back == "yes", "link", "board"),
        state=np.where(fleet.came_back == "yes", "recovered", "rebooted"),
        engineer=np.where(fleet.came_back == "yes", None, "on call"),
    )
    assert harvest.wait(leaky).facts["context"] == harvest.wait(fleet).facts["context"]
