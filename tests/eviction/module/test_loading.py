"""Redis aborts its start if a module fails to load, so this one loads whatever is wrong."""

import os

import pytest
import redis

from harvest.eviction.policy import catalogue as evictors
from harvest.lab.runtime.processes import free_port


@pytest.mark.parametrize(
    ("settings", "options", "state", "reason"),
    [
        ({"cluster-enabled": "yes", "cluster-port": free_port()}, {}, "cluster", "cluster mode"),
        ({"rename-command": 'DEL ""'}, {}, "del_renamed", "DEL is renamed"),
        ({}, {"policy": "absent.json"}, "bad_policy", "absent.json: No such file"),
        ({}, {"policy": "redis.conf"}, "bad_policy", "redis.conf: invalid JSON"),
        ({}, {"policy": "../pipe"}, "bad_policy", "pipe: not a regular file"),
        ({}, {"log-limit": "-1"}, "bad_arguments", "log-limit must"),
        ({}, {"colour": "red"}, "bad_arguments", "expected policy FILE"),
    ],
)
def test_it_loads_stands_idle_and_says_why(start, tmp_path, settings, options, state, reason):
    os.mkfifo(tmp_path / "pipe")
    server = start(settings=settings | {"maxmemory": "9mb"}, options=options)
    facts = server.facts()
    assert (facts["harvest_state"], facts["harvest_metadata_bytes"]) == (state, 0)
    server.wait_for_output(reason)


@pytest.mark.parametrize("stock", ["noeviction", "volatile-lru"])
def test_it_is_idle_until_redis_may_evict_any_key(start, stock):
    server = start(settings={"maxmemory": "3mb", "maxmemory-policy": stock})
    with pytest.raises(redis.OutOfMemoryError):
        server.flood(4000)
    facts = server.facts()
    assert facts["harvest_state"] == "not_allkeys"
    assert "allkeys-lfu" in facts["harvest_reason"]
    assert facts["harvest_evictions"] == facts["harvest_metadata_bytes"] == 0
    server.wait_for_output("Standing idle (not_allkeys)")

    server.config_set("maxmemory-policy", "allkeys-lfu")
    server.facts()
    server.flood(2000, prefix="more")
    facts = server.facts()
    assert facts["harvest_evictions"] > 1000
    assert facts["harvest_resident_keys"] == facts["keys"]


def test_it_evicts_though_its_log_cannot_be_written(start):
    server = start(settings={"maxmemory": "3mb"}, options={"log": "absent/log"})
    server.wait_for_output("absent/log: No such file")
    server.flood(4000)
    facts = server.facts()
    assert facts["harvest_log_state"] == "failed"
    assert facts["harvest_evictions"] > 1000


def test_a_second_loadmodule_line_does_no_harm(start, each_testbed):
    """CONFIG REWRITE repeats the line of an included file."""
    line = f'"{each_testbed.programs.redis_module}/harvest.so" policy policy.json'
    server = start(settings={"loadmodule": line, "enable-module-command": "yes"})
    server.leave_room(1 << 20)
    server.flood(2000)
    assert server.facts()["harvest_other_modules"] == 0
    server.module_unload("harvest-spare-1")
    server.flood(2000, prefix="more")
    facts = server.facts()
    assert facts["harvest_evictions"] > 2500
    assert facts["harvest_resident_keys"] == facts["keys"]


def test_it_does_without_config_memory_and_module(start):
    renamed = 'CONFIG ""\nrename-command MEMORY ""\nrename-command MODULE ""'
    server = start(settings={"maxmemory": "3mb", "rename-command": renamed})
    for key in range(1500):
        server.hset(key, "field", bytes(3000))
    assert server.facts()["harvest_evictions"] > 300


def test_it_loads_into_a_running_server_and_leaves_again(start, each_testbed, tmp_path):
    server = start(None, {"enable-module-command": "yes"})
    server.flood(20_000, size=10)
    server.on(3).rpush("list", 1, 2)
    evictors.FREQ_SIZE.save(tmp_path / "policy.json")
    module = str(each_testbed.programs.redis_module / "harvest.so")
    server.module_load(module, "policy", "absent.json")
    server.module_unload("harvest")
    for _ in range(2):
        server.module_load(module, "policy", str(tmp_path / "policy.json"), "log", "module.log")
        facts = server.facts()
        assert facts["harvest_resident_keys"] == 20_001
        server.module_unload("harvest")
        freed = facts["used_memory"] - server.info()["used_memory"]
        assert freed > 0.9 * facts["harvest_metadata_bytes"]
    assert server.dbsize() == 20_000


def test_after_a_restart_it_knows_the_keys_of_the_append_only_file(start):
    first = start(settings={"appendonly": "yes"})
    first.flood(100)
    first.copy("flood:1", "copied", destination_db=4)
    first.set("after", "the copy")
    again = start.again(first, settings={"appendonly": "yes"})
    assert again.facts()["harvest_resident_keys"] == 102
    assert again.exists("after")
