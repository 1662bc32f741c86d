import pytest
import redis

from harvest import RunError
from harvest.eviction.policy import catalogue as evictors
from harvest.lab.runtime.processes import free_port


@pytest.mark.parametrize(
    ("settings", "options", "reason"),
    [
        ({"cluster-enabled": "yes", "cluster-port": free_port()}, {}, "cluster mode"),
        ({"maxmemory": "9mb", "maxmemory-policy": "noeviction"}, {}, "allkeys-lfu"),
        ({"maxmemory": "9mb", "maxmemory-policy": "volatile-ttl"}, {}, "allkeys-lfu"),
        ({"rename-command": 'DEL ""'}, {}, "DEL is renamed"),
        ({}, {"policy": "absent.json"}, "absent.json: No such file"),
        ({}, {"policy": "redis.conf"}, "redis.conf: invalid JSON"),
        ({}, {"log": "absent/log"}, "absent/log: No such file"),
        ({}, {"log-limit": "-1"}, "log-limit must"),
        ({}, {"colour": "red"}, "expected policy FILE"),
    ],
)
def test_it_refuses_to_load_and_says_why(start, settings, options, reason):
    with pytest.raises(RunError, match=f"Refusing to load: .*{reason}"):
        start(settings=settings, options=options)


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
    load = each_testbed.programs.redis_module / "harvest.so", "policy", tmp_path / "policy.json"
    with pytest.raises(redis.ResponseError):
        server.module_load(*map(str, load[:2]), "absent.json")
    for _ in range(2):
        server.module_load(*map(str, load), "log", "module.log")
        with pytest.raises(redis.ResponseError):
            server.module_load(*map(str, load))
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
    start.stop()
    (first.folder / "redis.out").unlink()
    again = start(settings={"appendonly": "yes"}, folder=first.folder)
    assert again.facts()["harvest_resident_keys"] == 102
    assert again.exists("after")
