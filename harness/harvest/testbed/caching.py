"""Measures eviction policies side by side, each in its own Redis."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import redis
from pydantic import BaseModel

from harvest.errors import RunError
from harvest.policies.formats.eviction import EvictionPolicy
from harvest.testbed import locust, redis_server
from harvest.testbed.runtime import Testbed

# The module evicts at this share of maxmemory, to stay ahead of Redis's own eviction.
MODULE_THRESHOLD = 0.999
# LRU's clock ticks once a second, so it cannot notice a shorter delay.
MOST_GENERATOR_LAG = 1.0


class ItemClass(BaseModel):
    count: int
    size: int
    popularity: float


class Workload(BaseModel):
    """Independent reads, each filled on a miss. Memory `fits` this share of all the items."""

    items: tuple[ItemClass, ...]
    fits: float
    warmup: int
    requests: int
    rate: float
    batch: int
    redis: dict[str, int]

    @property
    def sizes(self) -> list[int]:
        return [kind.size for kind in self.items for _ in range(kind.count)]

    @property
    def names(self) -> list[bytes]:
        return [b"item:%06d" % item for item in range(len(self.sizes))]

    def batches(self, seed: int) -> np.ndarray:
        weights = np.array([kind.popularity for kind in self.items for _ in range(kind.count)])
        shape = ((self.warmup + self.requests) // self.batch, self.batch)
        return np.random.default_rng(seed).choice(len(weights), shape, p=weights / weights.sum())


@dataclass(frozen=True)
class Deployment:
    """A stock `maxmemory-policy`, or a policy file for the module."""

    policy: str | EvictionPolicy
    seed: int
    log: bool = False

    @property
    def reads_the_time(self) -> bool:
        """Other policies' clocks count requests, so their load need not wait."""
        return self.policy == "allkeys-lru"


def measure(
    testbed: Testbed,
    folder: Path,
    workload: Workload,
    deployments: Mapping[str, Deployment],
    label: str,
) -> None:
    """Leaves load.json (hits) and memory.json in `folder`/NAME for each deployment."""
    with ExitStack() as stack:
        running, ports, limits = [], {}, {}
        for name, deployment in deployments.items():
            policy = deployment.policy
            stock, file = (policy, None) if isinstance(policy, str) else ("allkeys-random", policy)
            settings = workload.redis | {"maxmemory-policy": stock}
            process, ports[name] = stack.enter_context(
                redis_server.cache(
                    testbed, folder / name, settings, file, deployment.seed, deployment.log
                )
            )
            running.append(process)
            limits[name] = _limit_memory(ports[name], workload, through_module=file is not None)
            _write_plan(folder / name, workload, deployment, ports[name])

        loads = [
            stack.enter_context(locust.workload(testbed, "cache_aside", folder / name))
            for name in deployments
        ]
        locust.finish(label, loads, running)
        for name, deployment in deployments.items():
            if deployment.reads_the_time:
                locust.check_kept_up(folder / name, MOST_GENERATOR_LAG)
            memory = limits[name] | _memory_at_end(ports[name], workload)
            (folder / name / "memory.json").write_text(json.dumps(memory, indent=2))


def _write_plan(folder: Path, workload: Workload, deployment: Deployment, port: int) -> None:
    batches = workload.batches(deployment.seed)
    gap = workload.batch / workload.rate if deployment.reads_the_time else 0
    np.savez(
        folder / "plan.npz",
        port=port,
        names=workload.names,
        sizes=workload.sizes,
        batches=batches,
        times=np.arange(len(batches)) * gap,
    )


def _limit_memory(port: int, workload: Workload, through_module: bool) -> dict[str, int]:
    """Weigh the items in this very server, since their overhead depends on its version."""
    with redis.Redis("127.0.0.1", port) as client:
        empty = _info(client, "memory")["used_memory"]
        items = list(zip(workload.names, workload.sizes, strict=True))
        for start in range(0, len(items), workload.batch):
            client.mset({name: bytes(size) for name, size in items[start : start + workload.batch]})
        full = _info(client, "memory")["used_memory"]
        client.flushall()
        for_items = round(workload.fits * (full - empty))
        maxmemory = round((empty + for_items) / (MODULE_THRESHOLD if through_module else 1))
        client.config_set("maxmemory", maxmemory)
    return {"empty": empty, "for_items": for_items, "maxmemory": maxmemory}


def _memory_at_end(port: int, workload: Workload) -> dict[str, int]:
    with redis.Redis("127.0.0.1", port) as client:
        client.config_set("maxmemory", 0)
        info = _info(client, "everything")
        sizes = dict(zip(workload.names, workload.sizes, strict=True))
        stored = sum(sizes[name] for name in set(client.scan_iter(count=1000)))
    if info.get("harvest_log_failed"):
        raise RunError("The Redis module could not write its log. Is the disk full?")
    return {
        "stored": stored,
        "stock_evictions": info["evicted_keys"],
        "module_evictions": info.get("harvest_evictions", 0),
        "module_metadata": info.get("harvest_metadata_bytes", 0),
    }


def _info(client: redis.Redis, section: str) -> Any:
    return client.info(section)
