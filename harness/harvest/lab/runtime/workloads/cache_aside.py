"""Reads the planned keys in batches on one connection, and stores what it misses."""

import time
from typing import Any

import numpy as np
import redis
from locust import User, task

from harvest.eviction.trace.requests import READ, REMOVE, SET_TTL, WRITE
from harvest.lab.eviction.traffic import name_of
from harvest.lab.runtime.workloads.pacing import Pacer
from harvest.lab.runtime.workloads.plans import Send, follow_plan


def bulk(value: bytes) -> bytes:
    return b"$%d\r\n%b\r\n" % (len(value), value)


class Application(User):
    @task
    def run_once(self) -> None:
        follow_plan(self, self.prepare)

    def prepare(self, plan: dict[str, Any]) -> Send:
        """A batch's writes go out with the next batch's reads, which halves the round trips.

        The commands are packed here, since redis-py's packing would cost more than the server.
        """
        columns = "key", "size", "ttl_ms", "action", "starts"
        keys, sizes, ttls, actions, starts = (plan[name].tolist() for name in columns)
        packed = {key: bulk(name_of(key)) for key in set(keys)}
        names, zeros = [packed[key] for key in keys], memoryview(bytes(max(sizes)))
        connection: Any = redis.Connection(
            host="127.0.0.1", port=int(plan["port"]), socket_read_size=1 << 18, protocol=2
        )

        def change(at: int) -> tuple[bytes | memoryview, ...]:
            if actions[at] == REMOVE:
                return b"*2\r\n$3\r\nDEL\r\n", names[at]
            if actions[at] == SET_TTL and ttls[at]:
                return b"*3\r\n$7\r\nPEXPIRE\r\n", names[at], bulk(b"%d" % ttls[at])
            if actions[at] == SET_TTL:
                return b"*2\r\n$7\r\nPERSIST\r\n", names[at]
            lifetime = b"$2\r\nPX\r\n" + bulk(b"%d" % ttls[at]) if ttls[at] else b""
            head = b"*%d\r\n$3\r\nSET\r\n%b$%d\r\n" % (5 if lifetime else 3, names[at], sizes[at])
            return head, zeros[: sizes[at]], b"\r\n", lifetime

        def send(pacer: Pacer) -> dict[str, Any]:
            hits, changes = bytearray(len(keys)), list[int]()
            for step in pacer:
                began, batch = time.perf_counter(), range(starts[step], starts[step + 1])
                reads = [at for at in batch if actions[at] == READ]
                parts = [part for at in changes for part in change(at)]
                if reads:
                    parts += [
                        b"*%d\r\n$4\r\nMGET\r\n" % (len(reads) + 1),
                        *(names[at] for at in reads),
                    ]
                connection.send_packed_command([b"".join(parts)], check_health=False)
                for _ in changes:
                    connection.read_response()
                for at, value in zip(
                    reads, connection.read_response() if reads else (), strict=True
                ):
                    hits[at] = value is not None
                changes = [
                    at for at in batch if not hits[at] and (sizes[at] >= 0 or actions[at] > WRITE)
                ]
                milliseconds = round(1000 * (time.perf_counter() - began))
                self.environment.stats.log_request("SET+MGET", "batch", milliseconds, 0)

            batch_size = int(plan["batch"])
            of_reads = np.frombuffer(hits, np.uint8)[plan["action"] == READ]
            whole = of_reads[: len(of_reads) // batch_size * batch_size].reshape(-1, batch_size)
            return {"batch": batch_size, "hits": whole.sum(axis=1).tolist()}

        return send
