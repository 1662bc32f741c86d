"""Data in constant use is never a victim, whatever the policy makes of it."""

import pytest

from harvest.eviction.policy import catalogue as evictors
from harvest.eviction.policy.format import (
    KNOTS,
    REUSE_INPUTS,
    EvictionPolicy,
    ItemTerm,
    LowestOfSample,
    Reuse,
    Unit,
)

JOBS = [f"job-{number:04}" for number in range(2000)]
INPUTS = len(REUSE_INPUTS)
SWEEP = LowestOfSample(kind="sweep", samples=64)

# What a model learns from a cache of pages: a key that is written earns no hits.
WRITTEN_IS_WORTHLESS = EvictionPolicy(
    score=(),
    rule=SWEEP,
    reuse=Reuse(
        recent_span=1000,
        lasting_span=10_000,
        first_gap=20,
        low=(0,) * INPUTS,
        high=(32,) * INPUTS,
        units=(
            Unit(bias=0, inputs=[name == "written" for name in REUSE_INPUTS], knots=(-20,) * KNOTS),
        ),
        knots=range(0, -KNOTS, -1),
        first_knot=4,
        knot_spacing=2,
        overhead=100,
    ),
)
OLDEST_FIRST = EvictionPolicy(score=(ItemTerm(weight=-1, features=("age",)),), rule=SWEEP)

# For each key: the command that makes it, those that use it, and one that shows it whole.
DATA = {
    "list": (["RPUSH", *JOBS], [["RPUSH", "job"], ["LPOP"]], ["LLEN"]),
    "hash": (["HSET", *JOBS], [["HINCRBY", "visits", 1]], ["HGET", JOBS[0]]),
    "set": (["SADD", *JOBS], [["SADD", "new"], ["SREM", "new"]], ["SCARD"]),
    "unchanged set": (["SADD", *JOBS], [["SADD", JOBS[0]]], ["SCARD"]),
    "sorted set": (["ZADD", 1, "first"], [["ZINCRBY", 1, "other"]], ["ZSCORE", "first"]),
    "stream": (["XADD", "1-1", "job", 1], [["XADD", "*", "job", 1]], ["XRANGE", "1-1", "1-1"]),
    "counter": (["INCRBY", 7], [["INCR"], ["DECR"]], ["GET"]),
    "bitmap": (["SETBIT", 80_000, 1], [["SETBIT", 1, 1]], ["GETBIT", 80_000]),
    "renewed lease": (["APPEND", "holder"], [["EXPIRE", 1000]], ["GET"]),
    "held lock": (["APPEND", "holder"], [["SET", "rival", "NX"]], ["GET"]),
    "polled": (["APPEND", "settings"], [["GET"]], ["GET"]),
}


def run(client, key, command):
    return client.execute_command(command[0], key, *command[1:])


def fill_pages(pipeline, first, count):
    for page in range(first, first + count):
        pipeline.get(f"page:{page}")
        pipeline.set(f"page:{page}", bytes(1000))


@pytest.mark.parametrize(
    "policy",
    [WRITTEN_IS_WORTHLESS, OLDEST_FIRST, evictors.RANDOM_EVICTION],
    ids=["learned", "oldest", "random"],
)
def test_data_in_constant_use_outlasts_many_cachefuls(start, policy):
    server = start(policy)
    for key, (make, _, _) in DATA.items():
        run(server, key, make)
    before = {key: run(server, key, show) for key, (_, _, show) in DATA.items()}
    server.leave_room(1 << 20)

    for first in range(0, 6000, 10):
        pipeline = server.pipeline(transaction=False)
        for key, (_, uses, _) in DATA.items():
            for use in uses:
                run(pipeline, key, use)
        fill_pages(pipeline, first, 10)
        pipeline.execute()

    assert {key: run(server, key, show) for key, (_, _, show) in DATA.items()} == before
    facts = server.facts()
    assert facts["harvest_evictions"] > 4000
    assert facts["harvest_spared_in_use"] > 0


def test_a_queue_that_was_there_before_the_policy_is_kept(start):
    server = start()
    server.execute_command("HARVEST.POLICY", "SET", "")
    server.rpush("jobs", *JOBS)
    server.flood(800)
    server.execute_command("HARVEST.POLICY", "SET", WRITTEN_IS_WORTHLESS.text())
    server.facts()
    server.leave_room(0)
    for first in range(0, 3000, 20):
        pipeline = server.pipeline(transaction=False)
        fill_pages(pipeline, first, 20)
        pipeline.lmove("jobs", "jobs").execute()
    assert server.llen("jobs") == len(JOBS)


def test_a_new_queue_in_a_full_cache_outlasts_a_burst_of_writes(start):
    server = start(evictors.FREQ_SIZE)
    server.leave_room(2 << 20)
    server.flood(2500)
    server.rpush("jobs", *JOBS)
    server.flood(300, prefix="burst")
    assert server.llen("jobs") == len(JOBS)


def test_data_that_falls_out_of_use_is_evicted(start):
    server = start(OLDEST_FIRST)
    for job in JOBS[:100]:
        server.rpush("jobs", job)
    server.leave_room(1 << 20)
    server.flood(3000)
    assert not server.exists("jobs")


def test_when_all_data_is_in_use_the_least_used_goes(start):
    server = start(OLDEST_FIRST)
    server.rpush("jobs", *JOBS)
    server.leave_room(300 << 10)
    for session in range(1500):
        pipeline = server.pipeline(transaction=False)
        for field in range(5):
            pipeline.hset(f"session:{session}", field, bytes(200))
        pipeline.lmove("jobs", "jobs").execute()
    facts = server.facts()
    assert server.llen("jobs") == len(JOBS)
    assert facts["harvest_evictions"] > 1000 > 20 * facts["evicted_keys"]
