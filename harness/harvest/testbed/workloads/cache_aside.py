"""Reads the planned keys in batches on one connection, and stores what it misses."""

import time
from typing import Any

import redis
from locust import User, task

from harvest.testbed.workloads.pacing import Pacer, follow_plan


class Application(User):
    @task
    def run_once(self) -> None:
        follow_plan(self, self.send)

    def send(self, plan: dict[str, Any], pacer: Pacer) -> dict[str, Any]:
        names, sizes, batches = plan["names"].tolist(), plan["sizes"].tolist(), plan["batches"]
        values = {size: bytes(size) for size in set(sizes)}
        client = redis.Redis(
            "127.0.0.1", int(plan["port"]), socket_read_size=1 << 18, single_connection_client=True
        )
        hits = []
        for step in pacer:
            start, items = time.perf_counter(), batches[step].tolist()
            found = client.mget([names[item] for item in items])
            missed = [item for item, value in zip(items, found, strict=True) if value is None]
            if missed:
                client.mset({names[item]: values[sizes[item]] for item in missed})
            hits.append(len(items) - len(missed))
            milliseconds = round(1000 * (time.perf_counter() - start))
            self.environment.stats.log_request("MGET+MSET", "batch", milliseconds, 0)
        return {"batch": batches.shape[1], "hits": hits}
