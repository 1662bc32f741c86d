"""Measures eviction policies side by side, each in its own Redis."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import redis

from harvest.core.arrays import Floats
from harvest.core.errors import RunError
from harvest.eviction.policy.format import EvictionPolicy
from harvest.lab.eviction import redis_server
from harvest.lab.eviction.traffic import Traffic, name_of
from harvest.lab.records import load_record, save_record
from harvest.lab.runtime import locust
from harvest.lab.runtime.generator import OUTCOME_FILE, PLAN_FILE
from harvest.lab.runtime.processes import Process
from harvest.lab.runtime.testbed import Testbed

LOCUSTFILE = Path(__file__).with_name("locustfile.py")
MEMORY_FILE = "memory.json"
# The module evicts at this share of maxmemory, to stay ahead of Redis's own eviction.
MODULE_THRESHOLD = 0.999
# LRU's clock ticks once a second, so it cannot notice a shorter delay.
MOST_GENERATOR_LAG = 1.0
# The most requests in one round trip.
BATCH = 16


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


@dataclass(frozen=True)
class _Limits:
    """A server's memory in bytes: what it used when `empty`, what is left, and its limit."""

    empty: int
    for_items: int
    maxmemory: int


@dataclass(frozen=True)
class Memory(_Limits):
    """A deployment's limits, the bytes of values `stored` at its end, and who did the evicting."""

    stored: int
    stock_evictions: int
    module_evictions: int
    module_metadata: int


@dataclass(frozen=True)
class _Hits:
    """The part of the load's outcome that has the hits in each `batch` of reads."""

    batch: int
    hits: list[int]


@contextmanager
def measuring(
    testbed: Testbed, folder: Path, deployments: Mapping[str, Deployment], label: str
) -> Iterator[None]:
    """Start the deployments' loads, and wait for them when the block ends.

    Each leaves what `hit_rates` and `memory_of` read in `folder`/NAME.
    """
    servers = []
    ports = {}
    limits = {}
    with ExitStack() as stack:
        for name, deployment in deployments.items():
            server, port = _start_server(testbed, folder / name, deployment, stack)
            servers.append(server)
            ports[name] = port
            limits[name] = _limit_memory(port, deployment)
            _write_plan(folder / name, deployment, port)
        loads = [
            stack.enter_context(locust.workload(testbed, LOCUSTFILE, folder / name))
            for name in deployments
        ]
        yield
        locust.finish(label, loads, servers)
        for name, deployment in deployments.items():
            if deployment.paced:
                locust.check_kept_up(folder / name, MOST_GENERATOR_LAG)
            memory = _memory_at_end(ports[name], deployment.traffic, limits[name])
            save_record(folder / name / MEMORY_FILE, memory, indent=2)


def measure(
    testbed: Testbed, folder: Path, deployments: Mapping[str, Deployment], label: str
) -> None:
    """Run the deployments at the same time, and wait for them."""
    with measuring(testbed, folder, deployments, label):
        pass


def hit_rates(folder: Path) -> Floats:
    """Return a measured deployment's hit rate in each batch of reads, in order."""
    counted = load_record(folder / OUTCOME_FILE, _Hits)
    return np.asarray(np.array(counted.hits) / counted.batch)


def memory_of(folder: Path) -> Memory:
    """Return the record of a measured deployment's memory."""
    return load_record(folder / MEMORY_FILE, Memory)


def weigh(testbed: Testbed, folder: Path, sizes: np.ndarray) -> int:
    """Measure the memory that items of these sizes take, which depends on the server's version."""
    items = [(name_of(key), size) for key, size in enumerate(sizes.tolist())]
    with (
        redis_server.cache(testbed, folder, {}) as (_, port),
        redis.Redis("127.0.0.1", port) as client,
    ):
        empty = _used_memory(client)
        for start in range(0, len(items), BATCH):
            client.mset({name: bytes(size) for name, size in items[start : start + BATCH]})
        return _used_memory(client) - empty


def _start_server(
    testbed: Testbed, folder: Path, deployment: Deployment, stack: ExitStack
) -> tuple[Process, int]:
    if isinstance(deployment.policy, str):
        stock_policy = deployment.policy
        module_policy = None
    else:
        stock_policy = "allkeys-random"
        module_policy = deployment.policy
    # A module that only writes the log must leave the stock policy its memory.
    counts_metadata = module_policy is not None and not deployment.for_items
    server = redis_server.cache(
        testbed,
        folder,
        {**deployment.settings, "maxmemory-policy": stock_policy},
        module_policy,
        deployment.seed,
        deployment.log,
        {"count-metadata": "yes" if counts_metadata else "no"},
    )
    return stack.enter_context(server)


def _limit_memory(port: int, deployment: Deployment) -> _Limits:
    with redis.Redis("127.0.0.1", port) as client:
        empty = _used_memory(client)
        if deployment.for_items:
            usable_share = 1 if isinstance(deployment.policy, str) else MODULE_THRESHOLD
            maxmemory = round((empty + deployment.memory) / usable_share)
            limits = _Limits(empty, deployment.memory, maxmemory)
        else:
            limits = _Limits(empty, deployment.memory - empty, deployment.memory)
        client.config_set("maxmemory", limits.maxmemory)
    return limits


def _write_plan(folder: Path, deployment: Deployment, port: int) -> None:
    traffic = deployment.traffic
    starts = np.array(_batch_starts(traffic.key))
    seconds_a_request = 1 / traffic.rate if deployment.paced else 0.0
    times = starts[:-1] * seconds_a_request
    np.savez(
        folder / PLAN_FILE, port=port, batch=BATCH, starts=starts, times=times, **vars(traffic)
    )


def _batch_starts(keys: np.ndarray) -> list[int]:
    """A batch ends before a key repeats, so that the second read finds the first one's fill."""
    starts = [0]
    in_batch: set[int] = set()
    for request, key in enumerate(keys.tolist()):
        if key in in_batch or len(in_batch) == BATCH:
            starts.append(request)
            in_batch.clear()
        in_batch.add(key)
    return [*starts, len(keys)]


def _memory_at_end(port: int, traffic: Traffic, limits: _Limits) -> Memory:
    with redis.Redis("127.0.0.1", port) as client:
        # Listing the keys takes memory, and must evict none.
        client.config_set("maxmemory", 0)
        info = _info(client)
        names = set(client.scan_iter(count=1000))
    if info.get("harvest_log_state", "off") not in ("off", "writing"):
        raise RunError("The Redis module could not write its log. Is the disk full?")
    if info.get("harvest_log_lost_rows"):
        raise RunError("The Redis module's log lost rows. Run again on a quieter machine or disk.")
    sizes = traffic.stored_sizes()
    return Memory(
        **asdict(limits),
        stored=sum(sizes.get(name, 0) for name in names),
        stock_evictions=info["evicted_keys"],
        module_evictions=info.get("harvest_evictions", 0),
        module_metadata=info.get("harvest_metadata_bytes", 0),
    )


def _used_memory(client: redis.Redis) -> int:
    return int(_info(client)["used_memory"])


def _info(client: redis.Redis) -> Any:
    return client.info("everything")
