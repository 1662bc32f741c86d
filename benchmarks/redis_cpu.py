"""Server CPU for each operation, with the module and without, on a cache-aside load of 80% hits.

    uv run benchmarks/redis_cpu.py [--server PATH]... [--policy FILE]

Keys are drawn uniformly, and memory holds 80% of them, so every policy hits 80%. Eight
connections each send a GET, or a pipeline of 16, and then a SET for each miss. The servers take
turns in short rounds, so that the machine's moods fall on all alike. CPU is user and system time
of all the server's threads, from INFO.
"""

import argparse
import random
import socket
import statistics
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import hiredis
import redis

from harvest import load_policy
from harvest.eviction.policy import catalogue as evictors
from harvest.eviction.policy.format import EvictionPolicy
from harvest.lab.eviction import redis_server
from harvest.lab.runtime.testbed import Testbed, open_testbed

HITS = 0.8
VALUE = bytes(200)
KEYS_A_COMMAND = 100
# By the length of the pipeline.
READS_IN_ROUND = {16: 64_000, 1: 12_000}
STOCK = "stock LRU"

Batch = Sequence[tuple[bytes, ...]]


class Setup(NamedTuple):
    """What the module does in a server, if it is loaded at all."""

    policy: EvictionPolicy | None
    log: bool


class Round(NamedTuple):
    """One round's microseconds of CPU for each operation, and its hit rate."""

    cpu: float
    hit_rate: float


class Link:
    """A bare connection, on which a batch can be sent before another's replies are read."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.reader = hiredis.Reader()

    def send(self, batch: Batch) -> None:
        """Send the commands in one write."""
        if batch:
            self.socket.sendall(b"".join(map(hiredis.pack_command, batch)))

    def receive(self, count: int) -> list[object]:
        """Read so many replies."""
        replies = []
        while len(replies) < count:
            reply = self.reader.gets()
            if reply is False:
                self.reader.feed(self.socket.recv(1 << 16))
            else:
                replies.append(reply)
        return replies


class Cache:
    """A server that is full with its share of the keys, and the connections that load it."""

    def __init__(self, port: int, keys: int, connections: int) -> None:
        self.client = redis.Redis("127.0.0.1", port)
        self.links = [Link(port) for _ in range(connections)]
        self.names = [b"item:%07d" % key for key in range(keys)]
        # All are stored first, so that Redis's tables need not grow later.
        for start in range(0, keys, KEYS_A_COMMAND):
            self.client.mset(dict.fromkeys(self.names[start : start + KEYS_A_COMMAND], VALUE))
        for start in range(int(HITS * keys), keys, KEYS_A_COMMAND):
            self.client.delete(*self.names[start : start + KEYS_A_COMMAND])
        self.client.config_set("maxmemory", self.client.info()["used_memory"])

    def run_round(self, pipeline: int) -> Round:
        """Read random keys, and store those that miss."""
        before = self._cpu_seconds()
        reads = 0
        fills = 0
        while reads < READS_IN_ROUND[pipeline]:
            wanted = [random.choices(self.names, k=pipeline) for _ in self.links]
            found = self._exchange([[(b"GET", name) for name in names] for names in wanted])
            sets = []
            for names, values in zip(wanted, found, strict=True):
                missed = [name for name, value in zip(names, values, strict=True) if value is None]
                sets.append([(b"SET", name, VALUE) for name in missed])
            self._exchange(sets)
            reads += pipeline * len(self.links)
            fills += sum(map(len, sets))
        microseconds = 1e6 * (self._cpu_seconds() - before)
        return Round(microseconds / (reads + fills), 1 - fills / reads)

    def _exchange(self, batches: Sequence[Batch]) -> list[list[object]]:
        pairs = list(zip(self.links, batches, strict=True))
        for link, batch in pairs:
            link.send(batch)
        return [link.receive(len(batch)) for link, batch in pairs]

    def _cpu_seconds(self) -> float:
        info = self.client.info("cpu")
        return info["used_cpu_user"] + info["used_cpu_sys"]


def compare(testbed: Testbed, folder: Path, options: argparse.Namespace) -> None:
    """Print the table for one build of the server."""
    setups = {
        STOCK: Setup(None, log=False),
        "module": Setup(options.policy, log=False),
        "module, logging": Setup(options.policy, log=True),
    }
    settings = {"maxmemory-policy": "allkeys-lru"}
    with ExitStack() as stack:
        caches = {}
        for name, setup in setups.items():
            server = redis_server.cache(
                testbed, folder / name, settings, setup.policy, log=setup.log
            )
            _, port = stack.enter_context(server)
            caches[name] = Cache(port, options.keys, options.connections)
        info = caches["module"].client.info()
        version = info.get("valkey_version") or info["redis_version"]
        print(f"\n{info.get('server_name', 'redis')} {version}")
        print(f"{'pipeline':10}{'':18}{'hits':>7}{'µs':>8}{'× stock':>9}  quartiles")
        for pipeline in READS_IN_ROUND:
            rounds = take_turns(caches, pipeline, options.rounds)
            for name, own in rounds.items():
                print(f"{pipeline:<10}{name:18}{figures(own, rounds[STOCK])}")
        if caches["module"].client.info()["evicted_keys"]:
            raise SystemExit("Redis evicted in the module's place.")


def take_turns(caches: dict[str, Cache], pipeline: int, count: int) -> dict[str, list[Round]]:
    """Run so many rounds on each cache, after one that warms it up."""
    for cache in caches.values():
        cache.run_round(pipeline)
    rounds = {name: [] for name in caches}
    for _ in range(count):
        for name, cache in caches.items():
            rounds[name].append(cache.run_round(pipeline))
    return rounds


def figures(rounds: Sequence[Round], stock: Sequence[Round]) -> str:
    """Sum up one server's rounds, each against the stock server's of the same turn."""
    cpu = statistics.mean(own.cpu for own in rounds)
    hit_rate = statistics.mean(own.hit_rate for own in rounds)
    ratios = [own.cpu / other.cpu for own, other in zip(rounds, stock, strict=True)]
    low, median, high = statistics.quantiles(ratios)
    return f"{hit_rate:7.1%}{cpu:8.2f}{median:9.2f}  {low:.2f}–{high:.2f}"


def main() -> None:
    """Compare on each server that is given, or else on the testbed's."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--server", type=Path, action="append", help="redis-server or valkey-server"
    )
    parser.add_argument("--policy", type=load_policy, default=evictors.FREQ_SIZE)
    parser.add_argument("--keys", type=int, default=100_000)
    parser.add_argument("--connections", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory() as scratch, open_testbed(Path(scratch), "native") as testbed:
        for number, server in enumerate(options.server or [testbed.programs.redis]):
            programs = testbed.programs
            if server.absolute() != programs.redis:
                programs = replace(programs, redis=server.absolute(), env={})
            compare(replace(testbed, programs=programs), Path(scratch, str(number)), options)


if __name__ == "__main__":
    main()
