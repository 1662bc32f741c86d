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
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import hiredis
import redis

from harvest import load_policy
from harvest.eviction.policy import catalogue as evictors
from harvest.lab.eviction import redis_server
from harvest.lab.runtime.testbed import open_testbed

HITS, VALUE = 0.8, bytes(200)
READS_IN_ROUND = {1: 12_000, 16: 64_000}

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--server", type=Path, action="append", help="redis-server or valkey-server")
parser.add_argument("--policy", type=load_policy, default=evictors.FREQ_SIZE)
parser.add_argument("--keys", type=int, default=100_000)
parser.add_argument("--connections", type=int, default=8)
parser.add_argument("--rounds", type=int, default=15)
given = parser.parse_args()
NAMES = [b"item:%07d" % key for key in range(given.keys)]


class Cache:
    def __init__(self, port):
        self.client = redis.Redis("127.0.0.1", port)
        self.links = [
            (socket.create_connection(("127.0.0.1", port)), hiredis.Reader())
            for _ in range(given.connections)
        ]
        for start in range(0, len(NAMES), 100):
            self.client.mset(dict.fromkeys(NAMES[start : start + 100], VALUE))
        for start in range(int(HITS * len(NAMES)), len(NAMES), 100):
            self.client.delete(*NAMES[start : start + 100])
        self.client.config_set("maxmemory", self.client.info()["used_memory"])

    def exchange(self, batches):
        for (link, _), batch in zip(self.links, batches, strict=True):
            if batch:
                link.sendall(b"".join(map(hiredis.pack_command, batch)))
        for (link, reader), batch in zip(self.links, batches, strict=True):
            replies = []
            while len(replies) < len(batch):
                if (reply := reader.gets()) is False:
                    reader.feed(link.recv(1 << 16))
                else:
                    replies.append(reply)
            yield replies

    def round(self, pipeline):
        """Returns microseconds of CPU for each operation, and the hit rate."""
        before, reads, fills = self.cpu(), 0, 0
        while reads < READS_IN_ROUND[pipeline]:
            names = [random.choices(NAMES, k=pipeline) for _ in self.links]
            found = self.exchange([[(b"GET", name) for name in batch] for batch in names])
            sets = [
                [(b"SET", name, VALUE) for name, hit in zip(*pair, strict=True) if hit is None]
                for pair in zip(names, found, strict=True)
            ]
            fills += sum(map(len, self.exchange(sets)))
            reads += pipeline * given.connections
        return 1e6 * (self.cpu() - before) / (reads + fills), 1 - fills / reads

    def cpu(self):
        info = self.client.info("cpu")
        return info["used_cpu_user"] + info["used_cpu_sys"]


def compare(testbed, folder):
    setups = {"stock LRU": (None, False), "module": (given.policy, False)}
    setups["module, logging"] = given.policy, True
    with ExitStack() as stack:
        caches = {}
        for name, (policy, log) in setups.items():
            settings = {"maxmemory-policy": "allkeys-lru"}
            server = redis_server.cache(testbed, folder / name, settings, policy, log=log)
            caches[name] = Cache(stack.enter_context(server)[1])
        info = caches["module"].client.info()
        version = info.get("valkey_version") or info["redis_version"]
        print(f"\n{info.get('server_name', 'redis')} {version}")
        print(f"{'pipeline':10}{'':18}{'hits':>7}{'µs':>8}{'× stock':>9}  quartiles")
        for pipeline in (16, 1):
            rounds = [
                {name: cache.round(pipeline) for name, cache in caches.items()}
                for _ in range(given.rounds + 1)
            ][1:]
            for name in caches:
                cpu, hits = map(statistics.mean, zip(*(r[name] for r in rounds), strict=True))
                ratios = [r[name][0] / r["stock LRU"][0] for r in rounds]
                low, median, high = statistics.quantiles(ratios)
                figures = f"{hits:7.1%}{cpu:8.2f}{median:9.2f}  {low:.2f}–{high:.2f}"
                print(f"{pipeline:<10}{name:18}{figures}")
        assert caches["module"].client.info()["evicted_keys"] == 0, "Redis evicted for the module"


random.seed(0)
with tempfile.TemporaryDirectory() as scratch, open_testbed(Path(scratch), "native") as testbed:
    for number, path in enumerate(given.server or [testbed.programs.redis]):
        env = testbed.programs.env if path.absolute() == testbed.programs.redis else {}
        programs = replace(testbed.programs, redis=path.absolute(), env=env)
        compare(replace(testbed, programs=programs), Path(scratch, str(number)))
