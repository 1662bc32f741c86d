from itertools import repeat

from harvest.policies import evictors
from harvest.policies.eviction import MIN_HISTORY, Cache


def request(cache, key, size, times=1):
    for _ in range(times):
        cache.read(key)
        if key in cache.absent:
            cache.write(key, size)


def test_freq_size_evicts_the_least_use_per_byte():
    cache = Cache(evictors.FREQ_SIZE)
    request(cache, 1, 16_000, times=6)
    request(cache, 2, 4000, times=3)
    assert cache.evict(repeat(0.0)) == (1, 1.0)


def test_frequency_survives_eviction_and_hits_do_not():
    cache = Cache(evictors.FREQ_SIZE)
    request(cache, 1, 10, times=3)
    cache.evict(repeat(0.0))
    request(cache, 1, 10)
    assert (cache.items[1].frequency, cache.items[1].hits, cache.clock) == (4, 0, 4)


def test_random_eviction_has_the_propensity_of_one_in_the_sample():
    cache = Cache(evictors.RANDOM_EVICTION)
    for key in range(20):
        request(cache, key, 10)
    assert cache.evict(repeat(0.5)) == (10, 0.2)


def test_history_is_bounded():
    cache = Cache(evictors.FREQ_SIZE)
    for key in range(1000):
        cache.read(key)
    assert len(cache.items) == MIN_HISTORY
