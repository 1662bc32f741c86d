import numpy as np
import pandas as pd
import pytest

import harvest
from harvest import InputError
from harvest.eviction.learn import training as eviction
from harvest.eviction.learn.fitting import worth_by_idle_time
from harvest.eviction.policy.catalogue import RANDOM_EVICTION, SIMPLE_RULES

RANDOM = np.random.default_rng(0)


def frame(keys, sizes=1):
    return pd.DataFrame({"time": np.arange(len(keys)) / 10, "key": keys, "size": sizes})


def scores(trace, **memory):
    """Learned on the first half, and scored on the second."""
    trained = harvest.redis.train(trace[: len(trace) // 2], effort=0.3, **memory)
    policies = {"learned": trained.candidate, **SIMPLE_RULES, "lru": "lru", "lfu": "lfu"}
    found = harvest.redis.evaluate(trace, policies=policies, warmup=0.5, curve=False, **memory)
    rates = found.results.set_index("policy")["hit_rate"]
    return rates["learned"], rates.drop("learned").max()


def test_worth_is_the_best_rate_that_waiting_can_earn():
    # Every key comes back between 10 and 20 requests, so waiting brings that closer.
    worth = 2 ** worth_by_idle_time(np.array([[0.0, 1.0]]), np.array([0.0, 10, 20]))
    assert worth[0] == pytest.approx([1 / 15, 1 / 5], rel=1e-3)


def test_it_learns_that_large_items_cost_more_than_they_earn():
    sizes, weights = np.repeat([16, 4], [100, 900]), np.repeat([2, 1], [100, 900])
    keys = np.random.default_rng(0).choice(1000, 80_000, p=weights / weights.sum())
    learned, _ = scores(frame(keys, sizes[keys]), capacity=int(0.509 * sizes.sum()))
    assert 0.585 < learned < 0.61


def test_it_learns_what_no_simple_rule_knows():
    """Each key is read twice, 300 requests apart. A key that was just hit is of no more use."""
    keys = np.column_stack([np.arange(20_000) + 150, np.arange(20_000)]).ravel()
    learned, best_rule = scores(frame(keys), capacity=180)
    assert learned > 0.45
    assert best_rule < 0.3


def test_a_policy_that_fails_validation_gives_way_to_a_rule(monkeypatch):
    monkeypatch.setattr(eviction, "adjusted", lambda *_: RANDOM_EVICTION)
    trained = harvest.redis.train(frame(RANDOM.zipf(1.2, 5000)), capacity=100)
    assert trained.candidate == SIMPLE_RULES[trained.chosen]
    rates = trained.validation.set_index("policy")["hit_rate"]
    assert rates[trained.chosen] == rates[["learned", *SIMPLE_RULES]].max()


def test_where_the_module_costs_more_than_it_gains_stock_redis_is_advised():
    keys = np.random.default_rng(0).integers(20_000, size=40_000)
    trained = harvest.redis.train(frame(keys, 20), maxmemory="1.5m", effort=0.1)
    assert (trained.better, trained.policy) == (False, None)
    assert any("no module" in note for note in trained.notes)


def test_the_same_seed_learns_the_same_policy():
    trace = frame(np.random.default_rng(0).zipf(1.2, 4000))
    first, second = (harvest.redis.train(trace, capacity=50, effort=0.1) for _ in range(2))
    assert first.candidate == second.candidate


@pytest.mark.parametrize("keys", [np.arange(200), np.zeros(200), np.arange(200) % 7])
@pytest.mark.parametrize("capacity", [1, 10**12])
def test_odd_traces_give_a_valid_candidate_and_no_file(keys, capacity, tmp_path):
    out = tmp_path / "policy.json"
    trained = harvest.redis.train(
        frame(keys, np.arange(200) % 3), capacity=capacity, effort=0.1, out=out
    )
    assert not out.exists()
    trained.candidate.save(out)
    assert harvest.load_policy(out) == trained.candidate


@pytest.mark.parametrize("seed", range(4))
def test_where_no_policy_can_win_luck_does_not(seed):
    keys = np.random.default_rng(seed).integers(400, size=5000)
    assert not harvest.redis.train(frame(keys), capacity=200, effort=0.1, seed=seed).better


def test_the_policy_that_would_be_replaced_must_be_beaten(tmp_path):
    out = tmp_path / "policy.json"
    keys = np.random.default_rng(0).integers(400, size=8000)
    trace = frame(keys, 1 + 20 * (keys % 2))

    def train(**options):
        return harvest.redis.train(trace, capacity=500, effort=0.1, out=out, **options)

    RANDOM_EVICTION.save(out)
    first = train()
    assert harvest.load_policy(out) == first.policy
    assert train().policy == first.policy
    assert not train(seed=1).better
    assert not train(current=out).better
    assert harvest.load_policy(out) == first.policy
    assert train(seed=1, current="lru").policy == harvest.load_policy(out) != first.policy


def test_a_replaced_policy_keeps_its_link_and_its_mode(tmp_path):
    target = tmp_path / "live.json"
    RANDOM_EVICTION.save(target)
    target.chmod(0o640)
    link = tmp_path / "policy.json"
    link.symlink_to(target)
    keys = np.random.default_rng(0).integers(400, size=8000)
    trace = frame(keys, 1 + 20 * (keys % 2))
    trained = harvest.redis.train(trace, capacity=500, effort=0.1, out=link)
    assert harvest.load_policy(target) == trained.policy
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o640


def test_a_tiny_trace_is_refused():
    with pytest.raises(InputError, match="too few reads"):
        harvest.redis.train(frame(np.arange(20)), capacity=5)
