"""Measures eviction policies side by side, each in its own Redis."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import redis

from harvest.core.arrays import Floats
from harvest.core.errors import RunError
from harvest.eviction.policy.format import EvictionPolicy
from harvest.lab.eviction import redis_server
from harvest.lab.eviction.traffic import Traffic, name_of
from harvest.lab.runtime import locust
from harvest.lab.runtime.testbed import Testbed

# The module evicts at this share of maxmemory, to stay ahead of Redis's own eviction.
MODULE_THRESHOLD = 0.999
# LRU's clock ticks once a second, so it cannot notice a shorter delay.
MOST_GENERATOR_LAG = 1.0
BATCH = 16
LOCUSTFILE = Path(__file__).with_name("locustfile.py")


@dataclass(frozen=True)
class Deployment:
    """A stock `maxmemory-policy`, or a policy file for the module, and its traffic.

    `memory` is the whole of maxmemory. With `for_items`, it is what the items get, beside the
    empty server and the module's metadata. Load that is not `paced` goes as fast as it can, which
    suits a policy whose clock counts requests, and keys that never expire.
    """

    policy: str | EvictionPolicy
    traffic: Traffic
    memory: int
    for_items: bool = False
    paced: bool = True
    log: bool = False
    seed: int = 0
    settings: Mapping[str, int] = field(default_factory=dict)


@contextmanager
def measuring(
    testbed: Testbed, folder: Path, deployments: Mapping[str, Deployment], label: str
) -> Iterator[None]:
    """Starts the loads, and waits for them when the block ends.

    Leaves load.json (hits) and memory.json in `folder`/NAME for each deployment.
    """
    with ExitStack() as stack:
        running, ports, limits = [], {}, {}
        for name, deployment in deployments.items():
            policy = deployment.policy
            stock, file = (policy, None) if isinstance(policy, str) else ("allkeys-random", policy)
            settings = {**deployment.settings, "maxmemory-policy": stock}
            # A module that only writes the log must leave the stock policy its memory.
            options = {"count-metadata": "yes" if file and not deployment.for_items else "no"}
            process, ports[name] = stack.enter_context(
                redis_server.cache(
                    testbed, folder / name, settings, file, deployment.seed, deployment.log, options
                )
            )
            running.append(process)
            limits[name] = _limit_memory(ports[name], deployment)
            _write_plan(folder / name, deployment, ports[name])

        loads = [
            stack.enter_context(locust.workload(testbed, LOCUSTFILE, folder / name))
            for name in deployments
        ]
        yield
        locust.finish(label, loads, running)
        for name, deployment in deployments.items():
            if deployment.paced:
                locust.check_kept_up(folder / name, MOST_GENERATOR_LAG)
            memory = limits[name] | _memory_at_end(ports[name], deployment.traffic)
            (folder / name / "memory.json").write_text(json.dumps(memory, indent=2))


def measure(
    testbed: Testbed, folder: Path, deployments: Mapping[str, Deployment], label: str
) -> None:
    with measuring(testbed, folder, deployments, label):
        pass


def hit_rates(folder: Path) -> Floats:
    """Of a measured deployment, for each batch of reads in turn."""
    load = json.loads((folder / "load.json").read_text())
    return np.asarray(np.array(load["hits"]) / load["batch"])


def memory_of(folder: Path) -> dict[str, int]:
    return dict(json.loads((folder / "memory.json").read_text()))


def weigh(testbed: Testbed, folder: Path, sizes: np.ndarray) -> int:
    """The memory that items of these sizes take, which depends on the server's version."""
    items = [(name_of(key), size) for key, size in enumerate(sizes.tolist())]
    with (
        redis_server.cache(testbed, folder, {}) as (_, port),
        redis.Redis("127.0.0.1", port) as client,
    ):
        empty = _info(client)["used_memory"]
        for start in range(0, len(items), BATCH):
            client.mset({name: bytes(size) for name, size in items[start : start + BATCH]})
        return int(_info(client)["used_memory"] - empty)


def batch_starts(keys: np.ndarray) -> list[int]:
    """A batch ends before a key repeats, so that the second read finds the first one's fill."""
    starts, seen = [0], set[int]()
    for at, key in enumerate(keys.tolist()):
        if key in seen or len(seen) == BATCH:
            starts.append(at)
            seen.clear()
        seen.add(key)
    return [*starts, len(keys)]


def _write_plan(folder: Path, deployment: Deployment, port: int) -> None:
    traffic = deployment.traffic
    starts = np.array(batch_starts(traffic.key))
    times = starts[:-1] * (deployment.paced / traffic.rate)
    np.savez(
        folder / "plan.npz", port=port, batch=BATCH, starts=starts, times=times, **vars(traffic)
    )


def _limit_memory(port: int, deployment: Deployment) -> dict[str, int]:
    with redis.Redis("127.0.0.1", port) as client:
        empty, maxmemory = _info(client)["used_memory"], deployment.memory
        if deployment.for_items:
            share = 1 if isinstance(deployment.policy, str) else MODULE_THRESHOLD
            maxmemory = round((empty + deployment.memory) / share)
        client.config_set("maxmemory", maxmemory)
    for_items = deployment.memory - (0 if deployment.for_items else empty)
    return {"empty": empty, "for_items": for_items, "maxmemory": maxmemory}


def _memory_at_end(port: int, traffic: Traffic) -> dict[str, int]:
    with redis.Redis("127.0.0.1", port) as client:
        client.config_set("maxmemory", 0)
        info, sizes = _info(client), traffic.stored_sizes()
        stored = sum(sizes.get(name, 0) for name in set(client.scan_iter(count=1000)))
    if info.get("harvest_log_state", "off") not in ("off", "writing"):
        raise RunError("The Redis module could not write its log. Is the disk full?")
    if info.get("harvest_log_lost_rows"):
        raise RunError("The Redis module's log lost rows. Run again on a quieter machine or disk.")
    return {
        "stored": stored,
        "stock_evictions": info["evicted_keys"],
        "module_evictions": info.get("harvest_evictions", 0),
        "module_metadata": info.get("harvest_metadata_bytes", 0),
    }


def _info(client: redis.Redis) -> Any:
    return client.info("everything")
