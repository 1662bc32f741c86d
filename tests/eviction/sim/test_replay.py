import numpy as np
import pandas as pd
import pytest
import redis

import harvest
from harvest import InputError
from harvest.eviction.policy.catalogue import FREQ_SIZE, SIMPLE_RULES
from harvest.eviction.policy.vectors import Recorder, arbitrary_reuse_policy
from harvest.eviction.sim.memory import Memory, parse_bytes
from harvest.eviction.sim.replay import Replay
from harvest.eviction.sim.stock import POLICIES, Config
from harvest.eviction.trace.readers import read_trace
from harvest.lab.eviction import redis_server


def trace_of(key, size=1, rate=1, **columns):
    return read_trace(pd.DataFrame({"key": list(key), "size": size, **columns}), rate=rate)


def zipf(count, keys, seed=0):
    weights = np.arange(1, keys + 1) ** -0.9
    return np.random.default_rng(seed).choice(keys, count, p=weights / weights.sum())


def run(trace, policy, memory, **config):
    memory = memory if isinstance(memory, Memory) else Memory(memory)
    return Replay(trace, memory, Config(**config), 0).run(policy)


def test_belady_and_exact_lru_give_the_textbook_counts():
    trace = trace_of("70120304230321201701")
    assert (~run(trace, "belady", 3).hits).sum() == 9
    assert (~run(trace, SIMPLE_RULES["recency"], 3).hits).sum() == 12


def test_belady_weighs_sizes():
    trace = trace_of("Labcd" * 20, size=[8, 2, 2, 2, 2] * 20)
    assert run(trace, "belady", 14).hits[5:].mean() > 0.55
    assert run(trace, SIMPLE_RULES["recency"], 14).hits.sum() == 0


@pytest.mark.parametrize(
    "policy", [*POLICIES, "belady", FREQ_SIZE, arbitrary_reuse_policy(0)], ids=lambda p: str(p)[:15]
)
def test_with_room_for_all_only_first_reads_miss_and_without_it_capacity_holds(policy):
    keys = zipf(3000, 500)
    trace = trace_of(keys, size=10, ttl=10**6)
    assert (~run(trace, policy, 5000).hits).sum() == len(set(keys))
    assert run(trace, policy, 995).resident == 99


def test_an_item_larger_than_the_cache_displaces_nothing():
    assert run(trace_of("aLaL", size=[1, 9] * 2), "lru", 5).hits.tolist() == [0, 0, 1, 0]


def test_writes_removals_and_expiry():
    trace = trace_of(
        "aaaaaaa", op=["set", "get", "del", "get", "get", "get", "get"], ttl=[0, 0, 0, 2, 2, 2, 2]
    )
    assert run(trace, "lru", 9).hits.tolist() == [1, 0, 1, 1, 0]


def test_expired_keys_are_reclaimed_without_being_read():
    assert run(trace_of(range(20_000), rate=1000, ttl=1), "lru", 10**6).resident < 1500


def test_a_volatile_policy_with_nothing_to_evict_refuses_writes():
    assert run(trace_of("abcabc"), "volatile-lru", 2).hits.tolist() == [0, 0, 0, 1, 1, 0]


def test_lru_is_no_better_than_random_within_one_tick_of_its_clock():
    keys = zipf(40_000, 5000)
    random, fast, slow = (
        run(trace_of(keys, rate=rate), policy, 500).hits.mean()
        for policy, rate in [("random", 1), ("lru", 1e6), ("lru", 1)]
    )
    assert abs(fast - random) < 0.005
    assert slow > random + 0.03


def test_lfu_forgets_only_if_it_decays():
    keys = np.append(zipf(20_000, 1000), 1000 + zipf(20_000, 1000))
    never, usual = (run(trace_of(keys, rate=10), "lfu", 100, lfu_decay_time=t) for t in (0, 1))
    assert usual.hits[30_000:].mean() > never.hits[30_000:].mean() + 0.02


def test_replay_chooses_as_the_test_vectors_do():
    keys, policy = zipf(3000, 800), arbitrary_reuse_policy(1)
    trace, expected = trace_of(keys), []
    recorder = Recorder(policy, trace.keys)
    for key in trace.key.tolist():
        if recorder.cache.keys[key]["place"] < 0 and recorder.cache.state["resident"] == 100:
            recorder.evict(0.0, 0.0, 0.0)
        expected.append(recorder.read(key))
        if not expected[-1]:
            recorder.write(key, 1)
    assert run(trace, policy, 100).hits.tolist() == expected


def test_the_modules_memory_is_charged_unless_told_otherwise():
    trace = trace_of(range(30_000), size=100)
    stock, free, paid = (
        run(trace, policy, Memory.of(None, "2m", count_metadata=counted)).resident
        for policy, counted in [("lru", True), (FREQ_SIZE, False), (FREQ_SIZE, True)]
    )
    assert free == pytest.approx(stock, abs=2)
    assert paid < 0.5 * stock


@pytest.mark.parametrize(
    ("text", "count"), [(5, 5), ("1e3", 1000), ("2m", 2 * 10**6), ("1.5 KB", 1536)]
)
def test_bytes_are_spelled_as_in_redis_conf(text, count):
    assert parse_bytes("--capacity", text) == count


@pytest.mark.parametrize(
    "sizes", [(None, None), (1, 10**7), (0, None), ("-5", None), ("lots", None), (None, 1000)]
)
def test_a_memory_that_makes_no_sense_is_refused(sizes):
    with pytest.raises(InputError):
        Memory.of(*sizes)


@pytest.mark.parametrize(("policy", "size"), [("random", 30), ("lfu", 600)])
def test_replay_predicts_a_real_redis(testbed, tmp_path, policy, size):
    keys = zipf(40_000, 20_000)
    sizes = (size * np.random.default_rng(1).lognormal(0, 0.7, 20_000)).astype(int)[keys]
    names, hits = [f"item:{key:06}" for key in keys], []
    settings = {"maxmemory-policy": f"allkeys-{policy}"}
    with (
        redis_server.cache(testbed, tmp_path, settings) as (_, port),
        redis.Redis("127.0.0.1", port) as client,
    ):
        client.mset({"warm": ""})
        client.flushall()
        empty = client.info("memory")["used_memory"]
        maxmemory = empty + 3000 * (size + 100)
        client.config_set("maxmemory", maxmemory)
        for start in range(0, len(keys), 8):
            batch = range(start, start + 8)
            hits += [value is not None for value in client.mget(names[start : start + 8])]
            if missed := {names[row]: bytes(sizes[row]) for row in batch if not hits[row]}:
                client.mset(missed)
    found = harvest.redis.evaluate(
        trace_of(names, sizes, rate=20_000),
        maxmemory=maxmemory, reserved=empty, policies=[policy], warmup=0.25, curve=False,
    )  # fmt: skip
    assert found.results["hit_rate"][0] == pytest.approx(np.mean(hits[10_000:]), abs=0.01)
