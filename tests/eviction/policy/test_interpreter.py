from collections import Counter

import numpy as np
import pytest
from pydantic import ValidationError

from harvest.eviction.policy import catalogue as evictors
from harvest.eviction.policy.format import (
    Cohorts,
    EvictionPolicy,
    ItemTerm,
    LowestOfSample,
    Reuse,
    Unit,
)
from harvest.eviction.policy.interpreter import scores
from harvest.eviction.policy.state import MIN_HISTORY
from harvest.eviction.policy.vectors import Recorder, arbitrary_reuse_policy

DRAWS = (0.0, 0.0, 0.0)


def request(cache, key, size=10, times=1):
    for _ in range(times):
        if not cache.read(key):
            cache.write(key, size)


def with_curve(knots, units=(), cohorts=None):
    reuse = Reuse(
        recent_span=100, lasting_span=1e6, first_gap=20, low=(0,) * 9, high=(99,) * 9, units=units,
        knots=knots, first_knot=0, knot_spacing=1, overhead=0, cohorts=cohorts,
    )  # fmt: skip
    return EvictionPolicy(score=(), rule=LowestOfSample(kind="sweep", samples=64), reuse=reuse)


def test_freq_size_evicts_the_least_use_per_byte():
    cache = Recorder(evictors.FREQ_SIZE, 3)
    request(cache, 1, 16_000, times=6)
    request(cache, 2, 4000, times=3)
    assert cache.evict(*DRAWS) == (1, 1.0)


def test_frequency_survives_eviction_and_hits_do_not():
    cache = Recorder(evictors.FREQ_SIZE, 2)
    request(cache, 1, times=3)
    cache.evict(*DRAWS)
    request(cache, 1)
    item = cache.cache.items[0]
    assert (item["frequency"], item["hits"], cache.cache.state["clock"]) == (4, 0, 4)


def test_random_eviction_is_uniform_and_has_the_propensity_of_one_in_the_sample():
    cache, random, victims = Recorder(evictors.RANDOM_EVICTION, 23), np.random.default_rng(0), []
    for key in range(23):
        request(cache, key)
    for _ in range(4600):
        slots = cache.cache.keys["place"].copy()
        victim, propensity = cache.evict(*random.random(3).tolist())
        victims.append(slots[victim])
        request(cache, victim)
        assert propensity == 0.2
    assert all(150 < count < 250 for count in np.bincount(victims, minlength=23))


@pytest.mark.parametrize(("history", "remembered"), [(0, MIN_HISTORY), (1.5, 150)])
def test_history_is_bounded_and_forgets_the_oldest(history, remembered):
    cache = Recorder(evictors.FREQ_SIZE.model_copy(update={"history": history}), 1000)
    for key in range(1000):
        request(cache, key) if key < 100 else cache.read(key)
    known = np.flatnonzero(cache.cache.keys["place"][100:] < -1) + 100
    assert known.tolist() == list(range(1000 - remembered, 1000))


def test_a_sweep_meets_every_key_in_turn_and_always_the_newest():
    largest = (ItemTerm(weight=-1, features=("size",)),)
    cache = Recorder(
        EvictionPolicy(score=largest, rule=LowestOfSample(kind="sweep", samples=5)), 99
    )
    for key in range(40):
        request(cache, key, size=1000 if key in (17, 34, 39) else 10)
    victims = [cache.evict(*DRAWS)[0] for _ in range(9)]
    assert victims[0] == 39
    assert Counter(victims) >= Counter([17, 34])


def test_a_curve_can_prefer_any_idle_time():
    cache = Recorder(with_curve((5, 5, 5, 0, 5, 5, 5, 5)), 20)
    for key in range(20):
        request(cache, key)
    # log2(1 + idle) is 3.
    assert cache.evict(*DRAWS)[0] == 19 - 7


def test_worth_is_per_byte_and_follows_the_network():
    by_count = Unit(bias=0, inputs=(0, 0, 0, 0, 1, 0, 0, 0, 0), knots=(1,) * 8)
    cache = Recorder(with_curve((0,) * 8, (by_count,)), 3)
    for key, (size, times) in enumerate([(100, 2), (1000, 10), (1000, 30)]):
        request(cache, key, size, times)
    assert [cache.evict(*DRAWS)[0] for _ in range(3)] == [1, 0, 2]


def test_a_returning_key_protects_its_cohort():
    cohorts = Cohorts(shift=4, least_gap=16, keep=1, own=9, earlier=0)
    victims = []
    for policy in (with_curve(tuple(range(8, 0, -1)), cohorts=given) for given in (None, cohorts)):
        cache = Recorder(policy, 50)
        for key in [*range(50), 3]:
            request(cache, key)
        victims.append(cache.evict(*DRAWS)[0])
    assert victims == [0, 15]


def test_logged_counters_are_scored_by_the_same_terms():
    counts = np.random.default_rng(0).integers(10**6, size=(2, 50, 3)).astype(float)
    counters = dict.fromkeys(["idle", "age", "hits", "frequency"], counts[0]) | {"size": counts[1]}
    assert scores(evictors.FREQ_SIZE, counters) == pytest.approx(
        np.log1p(counts[0]) - np.log1p(counts[1])
    )


def test_a_policy_has_terms_or_a_model():
    policy = arbitrary_reuse_policy(0)
    assert EvictionPolicy.model_validate_json(policy.text()) == policy
    with pytest.raises(ValidationError, match="empty `score`"):
        EvictionPolicy.model_validate(policy.model_dump() | {"score": [{"weight": 1}]})
