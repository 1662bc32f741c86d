"""Compares a learned eviction policy with libCacheSim's policies, in hit rate and replay speed.

    uv run --with libcachesim benchmarks/eviction.py TRACE... [--share 0.01 --share 0.1] [--speed]

The policy is learned on each trace's first half, and all are scored on its second. Each cache
holds a share of the trace's unique bytes. Every event must be a read.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import libcachesim
import numpy as np

import harvest
from harvest.eviction.learn.fitting import fit_reuse, typical_residents
from harvest.eviction.learn.refinement import FREE_HISTORY, Knobs, adjusted
from harvest.eviction.sim.memory import Memory
from harvest.eviction.sim.replay import Replay
from harvest.eviction.sim.stock import Config
from harvest.eviction.trace.requests import Trace

PEERS = ["LRU", "LFU", "ARC", "S3FIFO", "Sieve", "WTinyLFU", "GDSF", "Hyperbolic", "LHD"]
OFFLINE = ["Belady", "BeladySize"]
RECORD = np.dtype([("time", "<u4"), ("key", "<u8"), ("size", "<u4"), ("next", "<i8")])
SHARES = (0.01, 0.1)
TIMINGS = 5


class Standing(NamedTuple):
    """The learned policy's lead over the best peer, and how much it closed of LRU's gap."""

    lead: float
    gap_closed: float


def peer_reader(trace: Trace, path: Path) -> libcachesim.TraceReader:
    """Write libCacheSim's fastest format, which also tells its offline policies the future."""
    records = np.zeros(len(trace), RECORD)
    records["time"] = trace.time
    records["key"] = trace.key + 1
    records["size"] = trace.size
    records["next"] = np.where(trace.following < len(trace), trace.following + 1, -1)
    records.tofile(path)
    return libcachesim.TraceReader(str(path), libcachesim.TraceType.ORACLE_GENERAL_TRACE)


def peer_cache(name: str, trace: Trace, capacity: int) -> libcachesim.CacheBase:
    """Make an empty cache, with a hash table that is large enough for the trace."""
    return getattr(libcachesim, name)(capacity, hashpower=max(trace.keys.bit_length(), 12))


def peer_hit_rate(name: str, trace: Trace, reader: libcachesim.TraceReader, capacity: int) -> float:
    """Warm a peer up on the first half of the trace, and score it on the second."""
    cache = peer_cache(name, trace, capacity)
    half = len(trace) // 2
    cache.process_trace(reader, 0, half)
    miss_rate, _ = cache.process_trace(reader, half)
    return 1 - miss_rate


def compare_hit_rates(trace: Trace, reader: libcachesim.TraceReader, capacity: int) -> Standing:
    """Learn a policy, and set it beside the peers and the best that any policy could do."""
    policy = harvest.redis.train(trace.head(len(trace) // 2), capacity=capacity).candidate
    found = harvest.redis.evaluate(
        trace, capacity=capacity, policies={"learned": policy}, warmup=0.5, curve=False
    )
    ours = found.results["hit_rate"][0]
    rates = {name: peer_hit_rate(name, trace, reader, capacity) for name in PEERS + OFFLINE}
    best = max(PEERS, key=rates.get)
    limit = max(rates[name] for name in OFFLINE)
    lru = rates["LRU"]
    print(f"learned {ours:.3f}, {best} {rates[best]:.3f}, LRU {lru:.3f}, limit {limit:.3f}")
    return Standing(ours - rates[best], (ours - lru) / max(limit - lru, 1e-9))


def cpu_seconds(work: Callable[[], object]) -> float:
    """Time work that runs on this thread."""
    start = time.thread_time()
    work()
    return time.thread_time() - start


def compare_speeds(trace: Trace, reader: libcachesim.TraceReader, capacity: int) -> float:
    """Return how many times as fast as LHD our replay is.

    It runs a reuse model of 32 samples, even where training would prefer a simple rule.
    """
    replay = Replay(trace, Memory(capacity), Config(), 0)
    first = replay.head(min(len(trace) // 2, 1_000_000))
    policy = adjusted(fit_reuse(first, FREE_HISTORY, 1, 0), Knobs(), typical_residents(first))
    our_seconds = []
    their_seconds = []
    for _ in range(TIMINGS):
        cache = peer_cache("LHD", trace, capacity)
        our_seconds.append(cpu_seconds(partial(replay.run, policy)))
        their_seconds.append(cpu_seconds(partial(cache.process_trace, reader)))
    ours = len(trace) / min(our_seconds) / 1e6
    theirs = len(trace) / min(their_seconds) / 1e6
    print(f"{ours:.1f} million requests a second, LHD {theirs:.1f}: {ours / theirs:.1f} times")
    return ours / theirs


def main() -> None:
    """Print a line for each trace and size, and a summary."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--share", action="append", type=float)
    parser.add_argument("--speed", action="store_true")
    options = parser.parse_args()
    compare = compare_speeds if options.speed else compare_hit_rates
    results = []
    for path in options.traces:
        trace = harvest.redis.read_trace(path)
        unique_bytes = harvest.redis.inspect(trace).facts["unique_bytes"]
        with tempfile.TemporaryDirectory() as scratch:
            reader = peer_reader(trace, Path(scratch, "trace.bin"))
            for share in options.share or SHARES:
                print(f"{path.name}, {share:.1%}: ", end="", flush=True)
                results.append(compare(trace, reader, int(share * unique_bytes)))
    if options.speed:
        print(
            f"Median {np.median(results):.1f} times LHD's speed, and at least {min(results):.1f}."
        )
        return
    leads = np.array([standing.lead for standing in results])
    closed = np.mean([standing.gap_closed for standing in results])
    print(
        f"Ahead in {(leads > 0).sum()} of {len(leads)}; least lead {100 * leads.min():.1f} "
        f"points; {closed:.1%} of the gap from LRU to the limit closed."
    )


if __name__ == "__main__":
    main()
