"""The locustfile for a cache: an application that reads keys in batches and stores what it misses.

A batch's writes go out with the next batch's reads, which halves the round trips. Commands are
packed here, since redis-py's packing would cost more than the server's work.
"""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import redis
from locust import User, task
from locust.stats import RequestStats

from harvest.eviction.trace.requests import READ, REMOVE, SET_TTL
from harvest.lab.eviction.traffic import name_of
from harvest.lab.runtime.generator.pacing import Pacer
from harvest.lab.runtime.generator.plans import Counts, Plan, follow_plan

READ_BUFFER_BYTES = 1 << 18
# A command in Redis's protocol, in pieces, so that a large value is copied only once.
Pieces = Sequence[bytes | memoryview]


class Application(User):
    """The one Locust user. A cache's requests must keep their order, so there are no more."""

    @task
    def run_once(self) -> None:
        """Send the plan's requests."""
        follow_plan(self, lambda plan: CacheAside(plan, self.environment.stats).send)


class CacheAside:
    """A sender of planned requests on one connection. A request is known by its index."""

    def __init__(self, plan: Plan, stats: RequestStats) -> None:
        self.plan = plan
        self.stats = stats
        self.sizes: list[int] = plan["size"].tolist()
        self.ttls: list[int] = plan["ttl_ms"].tolist()
        self.actions: list[int] = plan["action"].tolist()
        self.batch_starts: list[int] = plan["starts"].tolist()
        keys = plan["key"].tolist()
        packed_names = {key: _bulk(name_of(key)) for key in set(keys)}
        self.names = [packed_names[key] for key in keys]
        self.zeros = memoryview(bytes(max(self.sizes)))
        self.hits = bytearray(len(keys))
        self.connection: Any = redis.Connection(
            host="127.0.0.1", port=int(plan["port"]), socket_read_size=READ_BUFFER_BYTES, protocol=2
        )

    def send(self, pacer: Pacer) -> Counts:
        """Send a batch at each step, and count the hits."""
        writes: list[int] = []
        for step in pacer:
            began = time.perf_counter()
            batch = range(self.batch_starts[step], self.batch_starts[step + 1])
            reads = [request for request in batch if self.actions[request] == READ]
            self._exchange(writes, reads)
            writes = [request for request in batch if self._needs_write(request)]
            milliseconds = round(1000 * (time.perf_counter() - began))
            self.stats.log_request("SET+MGET", "batch", milliseconds, 0)
        return self._count_hits()

    def _exchange(self, writes: list[int], reads: list[int]) -> None:
        pieces = [piece for request in writes for piece in self._pack_write(request)]
        if reads:
            pieces.append(b"*%d\r\n$4\r\nMGET\r\n" % (len(reads) + 1))
            pieces += [self.names[request] for request in reads]
        self.connection.send_packed_command([b"".join(pieces)], check_health=False)
        for _ in writes:
            self.connection.read_response()
        if reads:
            for request, value in zip(reads, self.connection.read_response(), strict=True):
                self.hits[request] = value is not None

    def _needs_write(self, request: int) -> bool:
        """A write, or a read that missed, stores a value unless its size is unknown."""
        if self.hits[request]:
            return False
        return self.sizes[request] >= 0 or self.actions[request] in (REMOVE, SET_TTL)

    def _pack_write(self, request: int) -> Pieces:
        action = self.actions[request]
        name = self.names[request]
        ttl = self.ttls[request]
        if action == REMOVE:
            return b"*2\r\n$3\r\nDEL\r\n", name
        if action == SET_TTL and ttl:
            return b"*3\r\n$7\r\nPEXPIRE\r\n", name, _bulk(b"%d" % ttl)
        if action == SET_TTL:
            return b"*2\r\n$7\r\nPERSIST\r\n", name
        size = self.sizes[request]
        value = b"$%d\r\n" % size, self.zeros[:size], b"\r\n"
        if ttl:
            return b"*5\r\n$3\r\nSET\r\n", name, *value, b"$2\r\nPX\r\n", _bulk(b"%d" % ttl)
        return b"*3\r\n$3\r\nSET\r\n", name, *value

    def _count_hits(self) -> Counts:
        """Batches differ in length, so hits are counted over equal runs of reads."""
        run_length = int(self.plan["batch"])
        read_hits = np.frombuffer(self.hits, np.uint8)[self.plan["action"] == READ]
        runs = len(read_hits) // run_length
        by_run = read_hits[: runs * run_length].reshape(runs, run_length)
        return {"batch": run_length, "hits": by_run.sum(axis=1).tolist()}


def _bulk(value: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(value), value)
