"""Sends mixed operations through the module, and compares the copies of the data afterwards."""

import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import redis

from harvest.eviction.policy.format import EvictionPolicy
from harvest.lab.eviction import redis_server
from harvest.lab.eviction.mixed_commands import DATABASES, SHORT_MS, Command, mixed_commands
from harvest.lab.runtime.processes import wait_until
from harvest.lab.runtime.testbed import Testbed

PIPELINE = 50
ROOM_FOR_ITEMS = 2 << 20
COMMON_SETTINGS = {"enable-debug-command": "local", "maxmemory-policy": "allkeys-lru"}
PRIMARY_SETTINGS = {
    "appendonly": "yes",
    "repl-diskless-sync-delay": 0,
    "repl-backlog-size": "256kb",
}
BUSY_FIELDS = ("harvest_scanning", "aof_rewrite_in_progress", "aof_rewrite_scheduled")


@dataclass(frozen=True)
class Soaked:
    """The primary's state at the end.

    `equal_data` is whether it, its replica and a server started from its append-only file agree.
    """

    server: str
    operations: int
    evictions_by_module: int
    evictions_by_redis: int
    expired_keys: int
    keys: int
    keys_known_to_module: int
    equal_data: bool


def soak(
    testbed: Testbed, folder: Path, policy: EvictionPolicy, operations: int, seed: int
) -> Soaked:
    """Run a primary and a replica under the module, and send to the primary. Raise if one dies."""
    with ExitStack() as stack:

        def start(name: str, own_settings: Mapping[str, object]) -> Any:
            settings = {**own_settings, **COMMON_SETTINGS}
            server = redis_server.cache(testbed, folder / name, settings, policy, seed, log=True)
            _, port = stack.enter_context(server)
            return redis.Redis("127.0.0.1", port, protocol=2)

        primary = start("primary", PRIMARY_SETTINGS)
        port = primary.get_connection_kwargs()["port"]
        replica = start("replica", {"replicaof": f"127.0.0.1 {port}"})
        wait_until(lambda: replica.info()["master_link_status"] == "up", "No replica connected")
        primary.config_set("maxmemory", primary.info()["used_memory"] + ROOM_FOR_ITEMS)
        sent = _send(primary, mixed_commands(Random(seed), policy), operations)

        _settle(primary, replica)
        shutil.copytree(folder / "primary/appendonlydir", folder / "restarted/appendonlydir")
        restarted = start("restarted", {"appendonly": "yes"})
        copies = (primary, replica, restarted)
        digests = {copy.execute_command("DEBUG", "DIGEST") for copy in copies}
        info = primary.info("everything")
    return Soaked(
        server=info.get("valkey_version") or info["redis_version"],
        operations=sent,
        evictions_by_module=info["harvest_evictions"],
        evictions_by_redis=info["evicted_keys"],
        expired_keys=info["expired_keys"],
        keys=sum(info.get(f"db{number}", {}).get("keys", 0) for number in range(DATABASES)),
        keys_known_to_module=info["harvest_resident_keys"],
        equal_data=len(digests) == 1,
    )


def _send(client: Any, steps: Iterator[list[Command]], operations: int) -> int:
    """Use a bare connection, which leaves SELECT, MULTI and errors such as WRONGTYPE alone."""
    connection = client.connection_pool.get_connection()
    sent = 0
    while sent < operations:
        batch = [command for _ in range(PIPELINE) for command in next(steps)]
        connection.send_packed_command(connection.pack_commands(batch))
        for _ in batch:
            with suppress(redis.ResponseError):
                connection.read_response()
        sent += len(batch)
    connection.disconnect()
    return sent


def _settle(primary: Any, replica: Any) -> None:
    """Stop the data from changing, and wait until the replica and the file have all of it."""
    primary.config_set("maxmemory", 0)
    time.sleep(SHORT_MS / 1000)
    for database in range(DATABASES):
        primary.execute_command("SELECT", database)
        # Listing the keys deletes those that have expired.
        list(primary.scan_iter(count=1000))
    primary.execute_command("SELECT", 0)
    wait_until(lambda: _is_settled(primary, replica), "The replica did not catch up")
    primary.config_set("appendfsync", "always")
    primary.set("last", "write")
    primary.wait(1, 10_000)


def _is_settled(primary: Any, replica: Any) -> bool:
    info = primary.info("everything")
    behind = replica.info()["master_repl_offset"] < info["master_repl_offset"]
    return not behind and not any(info[name] for name in BUSY_FIELDS)
