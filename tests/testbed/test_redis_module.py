import gzip

import numpy as np
import pytest
import redis

from harvest import RunError
from harvest.logs.module import find_evictions, read_events
from harvest.policies import eviction, evictors
from harvest.testbed import redis_server

SETTINGS = {"maxmemory": "3mb", "maxmemory-policy": "allkeys-random"}


def cache_aside(client, requests, keys=1000):
    hits = 0
    for key in np.random.default_rng(0).integers(keys, size=requests):
        if client.get(f"private-key-{key}") is None:
            client.set(f"private-key-{key}", b"private-value" * (200 + 600 * (key % 2)))
        else:
            hits += 1
    return hits


@pytest.fixture(scope="module", params=["RANDOM_EVICTION", "FREQ_SIZE"])
def logged(request, testbed, tmp_path_factory):
    folder, policy = tmp_path_factory.mktemp("module") / "redis", getattr(evictors, request.param)
    with redis_server.cache(testbed, folder, SETTINGS, policy, log=True) as (_, port):
        client = redis.Redis("127.0.0.1", port)
        hits = cache_aside(client, 4000)
        info = client.info("everything")
    return policy, hits, info, folder / "module.log.gz"


def test_the_module_evicts_and_redis_never_has_to(logged):
    _, _, info, _ = logged
    assert info["harvest_evictions"] > 500
    assert info["evicted_keys"] == 0
    assert info["harvest_resident_keys"] == info["db0"]["keys"]
    assert info["harvest_metadata_bytes"] > 0


def test_the_log_agrees_with_the_client(logged):
    _, hits, info, path = logged
    counts = dict(read_events(path)["event"].value_counts().iter_rows())
    assert (counts["hit"], counts["miss"]) == (hits, 4000 - hits)
    assert counts["evict"] == info["harvest_evictions"]


def test_the_log_has_no_keys_or_values(logged):
    assert b"private" not in gzip.decompress(logged[-1].read_bytes())


def test_each_victim_had_the_lowest_score_and_its_propensity(logged):
    policy, _, _, path = logged
    evictions = find_evictions(read_events(path))
    scores = eviction.scores(policy, evictions.counters)
    assert (scores[:, 0] == scores.min(axis=1)).all()
    assert evictions.propensity == pytest.approx(1 / (scores == scores[:, :1]).sum(axis=1))


def test_key_hashes_differ_from_one_start_to_the_next(testbed, tmp_path):
    hashes = set()
    for folder in (tmp_path / "first", tmp_path / "second"):
        with redis_server.cache(testbed, folder, {}, evictors.FREQ_SIZE, log=True) as (_, port):
            redis.Redis("127.0.0.1", port).get("same")
        hashes.add(read_events(folder / "module.log.gz")["key"].item())
    assert len(hashes) == 2


def test_it_follows_other_commands_and_survives_them_with_an_append_only_file(testbed, tmp_path):
    settings = SETTINGS | {"appendonly": "yes"}
    with redis_server.cache(testbed, tmp_path / "redis", settings, evictors.FREQ_SIZE) as (_, port):
        client = redis.Redis("127.0.0.1", port)
        cache_aside(client, 1500)
        client.mset({"a": 1, "b": 2, "c": 3})
        client.delete("a")
        client.rename("b", "renamed")
        client.pexpireat("c", 1)
        client.pipeline().set("in-exec", b"x" * 50_000).get("in-exec").execute()
        client.eval("return redis.call('SET', KEYS[1], string.rep('x', 50000))", 1, "in-lua")
        info = client.info("everything")
        assert info["harvest_resident_keys"] == info["db0"]["keys"]
        client.flushall()
        assert client.info("everything")["harvest_resident_keys"] == 0


def test_it_refuses_to_load_beside_several_databases(testbed, tmp_path):
    with (
        pytest.raises(RunError, match="databases 1"),
        redis_server.cache(testbed, tmp_path / "redis", {"databases": 16}, evictors.FREQ_SIZE),
    ):
        pass
