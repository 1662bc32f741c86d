"""Compares a learned eviction policy with libCacheSim's policies, in hit rate and replay speed.

    uv run --with libcachesim benchmarks/eviction.py TRACE... [--share 0.01 --share 0.1] [--speed]

The policy is learned on each trace's first half, and all are scored on its second. Each cache
holds a share of the trace's unique bytes. Every event must be a read.
"""

import argparse
import tempfile
import time
from pathlib import Path

import libcachesim
import numpy as np

import harvest
from harvest.eviction.learn.fitting import fit_reuse, typical_residents
from harvest.eviction.learn.refinement import FREE_HISTORY, Knobs, adjusted
from harvest.eviction.sim.memory import Memory
from harvest.eviction.sim.replay import Replay
from harvest.eviction.sim.stock import Config

PEERS = ["LRU", "LFU", "ARC", "S3FIFO", "Sieve", "WTinyLFU", "GDSF", "Hyperbolic", "LHD"]
OFFLINE = ["Belady", "BeladySize"]
RECORD = np.dtype([("time", "<u4"), ("key", "<u8"), ("size", "<u4"), ("next", "<i8")])


def peer_reader(trace, path):
    """libCacheSim's fastest format, which also tells its offline policies the future."""
    records = np.zeros(len(trace), RECORD)
    records["time"], records["key"], records["size"] = trace.time, trace.key + 1, trace.size
    records["next"] = np.where(trace.following < len(trace), trace.following + 1, -1)
    records.tofile(path)
    return libcachesim.TraceReader(str(path), libcachesim.TraceType.ORACLE_GENERAL_TRACE)


def peer(name, trace, capacity):
    return getattr(libcachesim, name)(capacity, hashpower=max(trace.keys.bit_length(), 12))


def peer_hit_rate(name, trace, reader, capacity):
    cache, half = peer(name, trace, capacity), len(trace) // 2
    cache.process_trace(reader, 0, half)
    return 1 - cache.process_trace(reader, half)[0]


def compare_hit_rates(trace, reader, capacity):
    policy = harvest.redis.train(trace.head(len(trace) // 2), capacity=capacity).candidate
    found = harvest.redis.evaluate(
        trace, capacity=capacity, policies={"learned": policy}, warmup=0.5, curve=False
    )
    ours = found.results["hit_rate"][0]
    rates = {name: peer_hit_rate(name, trace, reader, capacity) for name in PEERS + OFFLINE}
    best, limit = max(PEERS, key=rates.get), max(rates[name] for name in OFFLINE)
    print(
        f"learned {ours:.3f}, {best} {rates[best]:.3f}, LRU {rates['LRU']:.3f}, limit {limit:.3f}"
    )
    return ours - rates[best], (ours - rates["LRU"]) / max(limit - rates["LRU"], 1e-9)


def compare_speeds(trace, reader, capacity):
    """With a reuse model of 32 samples, even where training would prefer a simple rule."""
    replay, seconds = Replay(trace, Memory(capacity), Config(), 0), np.zeros((5, 2))
    first = replay.head(min(len(trace) // 2, 1_000_000))
    policy = adjusted(fit_reuse(first, FREE_HISTORY, 1, 0), Knobs(), typical_residents(first))
    for attempt in seconds:
        cache = peer("LHD", trace, capacity)
        for side, run in enumerate(
            [lambda: replay.run(policy), lambda c=cache: c.process_trace(reader)]
        ):
            start = time.thread_time()
            run()
            attempt[side] = time.thread_time() - start
    ours, theirs = len(trace) / seconds.min(axis=0) / 1e6
    print(f"{ours:.1f} million requests a second, LHD {theirs:.1f}: {ours / theirs:.1f} times")
    return ours / theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--share", action="append", type=float)
    parser.add_argument("--speed", action="store_true")
    options, cells = parser.parse_args(), []
    for path in options.traces:
        trace = harvest.redis.read_trace(path)
        unique = harvest.redis.inspect(trace).facts["unique_bytes"]
        with tempfile.TemporaryDirectory() as scratch:
            reader = peer_reader(trace, Path(scratch, "trace.bin"))
            for share in options.share or (0.01, 0.1):
                capacity = int(share * unique)
                print(f"{path.name}, {share:.1%}: ", end="", flush=True)
                compare = compare_speeds if options.speed else compare_hit_rates
                cells.append(compare(trace, reader, capacity))
    if options.speed:
        print(f"Median {np.median(cells):.1f} times LHD's speed, and at least {min(cells):.1f}.")
    else:
        leads, closed = np.transpose(cells)
        print(
            f"Ahead in {(leads > 0).sum()} of {len(leads)}; least lead {100 * leads.min():.1f} "
            f"points; {closed.mean():.1%} of the gap from LRU to the limit closed."
        )


if __name__ == "__main__":
    main()
