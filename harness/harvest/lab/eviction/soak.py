"""Mixed operations through the module, and whether the replica and the append-only file agree."""

import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from random import Random
from typing import Any

import redis

from harvest.eviction.policy import catalogue as evictors
from harvest.eviction.policy.format import EvictionPolicy
from harvest.lab.eviction import redis_server
from harvest.lab.runtime.processes import wait_until
from harvest.lab.runtime.testbed import Testbed

DATABASES, KEYS, PIPELINE = 3, 3000, 50
ROOM_FOR_ITEMS = 2 << 20
# Lifetimes are either over before the servers are compared, or far from over.
SHORT_MS, LONG_MS = 200, 10**8
SCRIPT = "redis.call('GET', KEYS[1]) return redis.call('SET', KEYS[1], ARGV[1])"

Command = tuple[Any, ...]


def soak(
    testbed: Testbed, folder: Path, policy: EvictionPolicy, operations: int, seed: int
) -> dict[str, Any]:
    """Raises if a server dies."""
    with ExitStack() as stack:

        def start(name: str, settings: dict[str, object]) -> Any:
            settings |= {"enable-debug-command": "local", "maxmemory-policy": "allkeys-lru"}
            server = redis_server.cache(testbed, folder / name, settings, policy, seed, log=True)
            return redis.Redis("127.0.0.1", stack.enter_context(server)[1], protocol=2)

        primary = start(
            "primary",
            {"appendonly": "yes", "repl-diskless-sync-delay": 0, "repl-backlog-size": "256kb"},
        )
        port = primary.get_connection_kwargs()["port"]
        replica = start("replica", {"replicaof": f"127.0.0.1 {port}"})
        wait_until(lambda: replica.info()["master_link_status"] == "up", "No replica connected")
        primary.config_set("maxmemory", primary.info()["used_memory"] + ROOM_FOR_ITEMS)
        sent = _send(primary, _commands(Random(seed), policy), operations)

        primary.config_set("maxmemory", 0)
        time.sleep(SHORT_MS / 1000)
        for database in [*range(DATABASES), 0]:
            primary.execute_command("SELECT", database)
            sum(1 for _ in primary.scan_iter(count=1000))  # deletes the expired keys
        wait_until(lambda: _is_settled(primary, replica), "The replica did not catch up")
        primary.config_set("appendfsync", "always")
        primary.set("last", "write")
        primary.wait(1, 10_000)
        shutil.copytree(folder / "primary/appendonlydir", folder / "restarted/appendonlydir")
        restarted = start("restarted", {"appendonly": "yes"})
        digests = {s.execute_command("DEBUG", "DIGEST") for s in (primary, replica, restarted)}
        info = primary.info("everything")
    return {
        "server": info.get("valkey_version") or info["redis_version"],
        "operations": sent,
        "evictions by the module": info["harvest_evictions"],
        "evictions by Redis": info["evicted_keys"],
        "expired keys": info["expired_keys"],
        "keys": sum(info.get(f"db{n}", {}).get("keys", 0) for n in range(DATABASES)),
        "keys known to the module": info["harvest_resident_keys"],
        "equal data": len(digests) == 1,
    }


def _is_settled(primary: Any, replica: Any) -> bool:
    info = primary.info("everything")
    busy = "harvest_scanning", "aof_rewrite_in_progress", "aof_rewrite_scheduled"
    behind = replica.info()["master_repl_offset"] < info["master_repl_offset"]
    return not behind and not any(info[name] for name in busy)


def _send(client: Any, commands: Iterator[list[Command]], operations: int) -> int:
    """On a bare connection, which leaves SELECT, MULTI and errors such as WRONGTYPE alone."""
    connection, sent = client.connection_pool.get_connection(), 0
    while sent < operations:
        batch = [command for _ in range(PIPELINE) for command in next(commands)]
        connection.send_packed_command(connection.pack_commands(batch))
        for _ in batch:
            try:
                connection.read_response()
            except redis.ResponseError:
                continue
        sent += len(batch)
    connection.disconnect()
    return sent


def _commands(random: Random, policy: EvictionPolicy) -> Iterator[list[Command]]:
    def key(kind: str = "string") -> str:
        return f"{kind}:{int(KEYS * random.random() ** 2)}"

    def any_key() -> str:
        return key(random.choice(["string", "string", "hash", "list", "set", "zset", "stream"]))

    def value() -> bytes:
        return random.randbytes(int(random.lognormvariate(5.5, 1.3)) % 50_000)

    def lifetime() -> int:
        return random.choice([1, random.randint(1, SHORT_MS), LONG_MS])

    def database() -> int:
        return random.randrange(DATABASES)

    def copy_across() -> Command:
        return "COPY", any_key(), any_key(), "DB", database()

    def members(most: int) -> list[str]:
        return [f"m{random.randrange(1000)}" for _ in range(random.randint(1, most))]

    swaps = [policy.text(), policy.text(), evictors.RANDOM_EVICTION.text(), "{bad"]
    mix: list[tuple[float, Any]] = [
        (25, lambda: [("GET", key())]),
        (15, lambda: [("SET", key(), value())]),
        (6, lambda: [("SET", key(), value(), "PX", lifetime())]),
        (1, lambda: [("SET", key(), value(), "PXAT", 1)]),
        (3, lambda: [("MGET", key(), any_key(), key()), ("MSET", key(), value(), key(), value())]),
        (2, lambda: [("APPEND", key(), value()), ("INCR", key()), ("GETDEL", key())]),
        (4, lambda: [("HSET", key("hash"), *members(1), value()), ("HGETALL", key("hash"))]),
        (3, lambda: [("RPUSH", key("list"), value(), value()), ("LPOP", key("list"), 3)]),
        (1, lambda: [("SADD", key("set"), *members(200)), ("SMEMBERS", key("set"))]),
        (3, lambda: [("ZADD", key("zset"), 1, *members(1)), ("ZRANGE", key("zset"), 0, 5)]),
        (2, lambda: [("XADD", key("stream"), "MAXLEN", 9, "*", "f", value())]),
        (3, lambda: [("PEXPIRE", any_key(), lifetime()), ("PERSIST", any_key())]),
        (2, lambda: [("DEL", any_key()), ("UNLINK", any_key()), ("EXISTS", any_key())]),
        (1, lambda: [("RENAME", any_key(), any_key()), ("COPY", any_key(), any_key(), "REPLACE")]),
        (1, lambda: [("MOVE", any_key(), database()), ("SELECT", database())]),
        (1, lambda: [("MULTI",), ("SELECT", database()), copy_across(), ("EXEC",), copy_across()]),
        (2, lambda: [("EVAL", SCRIPT, 1, key(), value())]),
        (2, lambda: [("MULTI",), ("GET", key()), ("SET", key(), value()), ("EXEC",)]),
        (1, lambda: [("WATCH", key()), ("MULTI",), ("SET", key(), value()), ("DISCARD",)]),
        (0.01, lambda: [("HARVEST.POLICY", "SET", random.choice(swaps)), ("HARVEST.EVICT",)]),
        (0.01, lambda: [("HARVEST.POLICY", "ROLLBACK")]),
        (0.004, lambda: [("SWAPDB", database(), database())]),
        (0.002, lambda: [("FLUSHDB", random.choice(["SYNC", "ASYNC"]))]),
        (0.001, lambda: [("BGREWRITEAOF",)]),
    ]
    weights, makers = zip(*mix, strict=True)
    while True:
        for make in random.choices(makers, weights, k=1000):
            yield make()
