import time
from contextlib import suppress

import pytest
import redis

from harvest.eviction.policy.format import EvictionPolicy, ItemTerm, LowestOfSample
from harvest.eviction.policy.vectors import arbitrary_reuse_policy
from harvest.lab.eviction.soak import soak

FEWEST_HITS = EvictionPolicy(
    score=(ItemTerm(weight=1, features=("hits",)),), rule=LowestOfSample(samples=64), history=0
)
WRITES = {
    "hash": lambda key: ("HSET", key, "a", bytes(2000), "b", bytes(2000)),
    "list": lambda key: ("RPUSH", key, *[bytes(40)] * 100),
    "set": lambda key: ("SADD", key, *(f"{n:040}" for n in range(200))),
    "zset": lambda key: ("ZADD", key, 1, "a" * 2000, 2, "b" * 2000),
    "stream": lambda key: ("XADD", key, "*", "a", bytes(4000)),
}
READS = {
    "hash": ("HGET", "a"),
    "list": ("LRANGE", 0, 0),
    "set": ("SCARD",),
    "zset": ("ZSCORE", "a"),
    "stream": ("XLEN",),
}


def test_the_module_evicts_and_redis_never_has_to(start):
    server = start()
    server.leave_room(2 << 20)
    hits = server.cache_aside(3000)
    facts = server.facts()
    assert facts["harvest_evictions"] > 500
    assert facts["evicted_keys"] == 0
    assert facts["harvest_resident_keys"] == facts["keys"]
    assert (facts["keyspace_hits"], facts["keyspace_misses"]) == (hits, 3000 - hits)
    assert 0.97 < facts["used_memory"] / facts["maxmemory"] < 1.03


@pytest.mark.parametrize("kind", WRITES)
def test_collections_are_evicted_and_their_reads_count(start, kind):
    server = start(FEWEST_HITS, {"lazyfree-lazy-server-del": "yes"})
    other = server.on(7)
    other.execute_command(*WRITES[kind]("hot"))
    other.execute_command(READS[kind][0], "hot", *READS[kind][1:])
    server.leave_room(1 << 20)
    for key in range(600):
        other.execute_command(*WRITES[kind](key))
    facts = server.facts()
    assert other.exists("hot")
    assert facts["harvest_evictions"] > 250
    assert facts["evicted_keys"] < 5
    assert facts["harvest_resident_keys"] == facts["keys"]
    assert facts["used_memory"] > facts["maxmemory"] - (100 << 10)


def test_one_name_in_two_databases_is_two_keys(start):
    server = start(FEWEST_HITS)
    if server.info()["redis_version"].startswith("7.0"):
        pytest.skip("Redis 7.0 does not tell a module which database a read is for")
    hot, cold = server.on(1), server.on(2)
    for client in (hot, cold):
        client.set("twin", bytes(1000))
    hot.get("twin")
    server.leave_room(200 << 10)
    server.flood(3000)
    assert (hot.exists("twin"), cold.exists("twin")) == (1, 0)


def test_metadata_is_bounded_and_counts_as_used_memory_unless_asked(start):
    used = {}
    for counted in ("yes", "no"):
        server = start(options={"count-metadata": counted})
        before = server.info()["used_memory"]
        server.flood(5000, size=10)
        server.mget([f"never-stored-{key}" for key in range(60_000)])
        server.connection_pool.disconnect()
        facts = server.facts()
        used[counted] = facts["used_memory"] - before
        assert facts["harvest_remembered_keys"] == 4 * 5000
        assert facts["harvest_metadata_bytes"] < 5000 * 76 + 20_000 * 40 + 100_000
    assert used["yes"] - used["no"] == pytest.approx(facts["harvest_metadata_bytes"], rel=0.1)


def test_it_follows_every_way_that_a_key_comes_and_goes(start):
    server = start(settings={"enable-debug-command": "yes"})
    server.flood(3000, size=10)
    script = "return redis.call('SET', KEYS[1], 'x')"
    for command in [
        ("DEL", "flood:0"),
        ("RENAME", "flood:1", "flood:2"),
        ("MOVE", "flood:3", 5),
        ("COPY", "flood:4", "copied", "DB", 6),
        ("PEXPIREAT", "flood:5", 1),
        ("SET", "flood:6", "x", "PXAT", 1),
        ("SET", "", "an empty name"),
        ("EVAL", script, 1, "from-lua"),
        ("DEBUG", "RELOAD"),
        ("SWAPDB", 0, 5),
        ("FLUSHDB",),
        ("FLUSHALL", "ASYNC"),
    ]:
        server.execute_command(*command)
        facts = server.facts()
        assert facts["harvest_resident_keys"] == facts["keys"], command
        assert server.client_info()["db"] == 0
    assert facts["harvest_metadata_bytes"] < 100_000


def test_expired_keys_are_forgotten(start):
    server = start()
    server.set("brief", "x", px=20)
    time.sleep(0.03)
    assert server.get("brief") is None
    assert server.facts()["harvest_resident_keys"] == 0


def test_watch_and_subscribers_hear_of_an_eviction_and_of_nothing_else(start):
    server = start(FEWEST_HITS, {"notify-keyspace-events": "Ee"})
    listener = server.pubsub(ignore_subscribe_messages=True)
    listener.subscribe("__keyevent@0__:evicted")
    server.set("watched", "x")
    with server.pipeline() as watcher:
        watcher.watch("watched")
        server.on(1).flushdb()  # makes the module open every key
        server.facts()
        watcher.multi()
        assert watcher.ping().execute() == [True]
        watcher.watch("watched")
        server.config_set("maxmemory", 1)
        server.config_set("maxmemory", 0)
        watcher.multi()
        with pytest.raises(redis.WatchError):
            watcher.ping().execute()
    server.leave_room(100 << 10)
    before = server.facts()["harvest_evictions"]
    server.flood(200)
    heard = [listener.get_message(timeout=0.1) for _ in range(10)]
    assert server.facts()["harvest_evictions"] > before
    assert any(message and message["data"].startswith(b"flood") for message in heard)


def test_no_key_goes_in_the_middle_of_a_script_or_a_transaction(start):
    server = start()
    server.leave_room(300 << 10)
    script = """
        for key = 1, 100 do redis.call('SET', key, string.rep('x', 10000)) end
        return redis.call('DBSIZE')"""
    assert server.eval(script, 0) == 100
    assert server.facts()["keys"] < 40
    server.flushall()
    transaction = server.pipeline()
    for key in range(50):
        transaction.setrange(key, 20_000, "x")
    assert transaction.dbsize().execute()[-1] == 50


@pytest.mark.parametrize("stock", ["noeviction", "volatile-lru"])
def test_it_stands_down_when_redis_is_told_to_keep_keys(start, stock):
    server = start()
    server.flood(100)
    server.config_set("maxmemory-policy", stock)
    server.config_set("maxmemory", 1)
    facts = server.facts()
    assert (facts["harvest_state"], facts["keys"]) == ("not_allkeys", 100)


def test_a_replica_evicts_only_once_it_is_promoted(start):
    primary = start(settings={"repl-diskless-sync-delay": 0})
    primary.flood(1000)
    replica = start(
        settings={"replicaof": f"127.0.0.1 {primary.port}", "repl-backlog-size": "16kb"}
    )
    primary.set("last", 1)
    assert primary.wait(1, 10_000) == 1
    replica.facts()
    replica.leave_room(-300 << 10)
    facts = replica.facts()
    assert (facts["harvest_state"], facts["keys"], facts["harvest_resident_keys"]) == (
        "replica",
        1001,
        1001,
    )
    replica.replicaof("no", "one")
    assert replica.facts()["harvest_evictions"] > 100


def test_beside_another_module_it_evicts_between_turns_of_the_event_loop(start, compile_module):
    other = compile_module("""
        int RedisModule_OnLoad(void *context) {
            void (*name)(void *, const char *, int, int);
            (*(int (**)(const char *, void *))context)("RedisModule_SetModuleAttribs", &name);
            name(context, "other", 1, 1);
            return 0;
        }""")
    server = start(settings=other | {"enable-module-command": "yes"})
    server.leave_room(2 << 20)
    server.cache_aside(1000)
    facts = server.facts()
    assert facts["harvest_other_modules"] == 1
    assert facts["harvest_evictions"] > 10 * facts["evicted_keys"] + 100
    server.module_unload("other")
    assert server.facts()["harvest_other_modules"] == 0


def test_commands_with_nonsense_for_arguments_do_no_harm(start):
    """The module sees each command before Redis has checked it. These are queued and never run."""
    server = start()
    never_queued = {"multi", "exec", "discard", "quit", "reset", "watch"}
    names = {name.decode() for name in server.command_list()} - never_queued
    connection = server.connection_pool.get_connection()
    for word in ("x", "-1", "2", "2147483647", "streams", "store", "keys"):
        queued = [(*name.split("|"), *[word] * count) for name in names for count in range(8)]
        commands = [("MULTI",), *queued, ("DISCARD",)]
        connection.send_packed_command(connection.pack_commands(commands))
        for _ in commands:
            with suppress(redis.ResponseError):
                connection.read_response()
    assert server.facts()["harvest_resident_keys"] == 0


def test_mixed_operations_leave_the_replica_and_the_append_only_file_equal(each_testbed, tmp_path):
    found = soak(each_testbed, tmp_path, arbitrary_reuse_policy(0), 30_000, seed=1)
    assert found.equal_data
    assert found.evictions_by_module > 1000
    assert found.keys == found.keys_known_to_module
