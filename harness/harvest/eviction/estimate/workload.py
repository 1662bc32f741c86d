"""Describes a cache's trace, before any policy is tried on it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from harvest.eviction.trace.requests import REMOVE, UNFILLED, WRITE, Trace

# Each class of sizes ends at four times the last.
SIZE_BOUNDS = 4 ** np.arange(3, 17)


@dataclass(frozen=True)
class Workload:
    """`sizes` has a row for each class of sizes, with its shares of keys, bytes and reads."""

    facts: dict[str, Any]
    sizes: pd.DataFrame
    notes: list[str]

    def summary(self) -> dict[str, Any]:
        return self.facts | {"sizes": self.sizes.to_dict("records"), "notes": self.notes}


def describe(trace: Trace) -> Workload:
    stores = np.flatnonzero((trace.event <= WRITE) & (trace.size != UNFILLED))
    size, expires = np.zeros(trace.keys, np.int64), np.zeros(trace.keys, bool)
    np.maximum.at(size, trace.key[stores], trace.size[stores].astype(np.int64))
    expires[trace.key[trace.ttl > 0]] = True
    reads = np.bincount(trace.key[trace.reads], minlength=trace.keys)
    facts = {
        "format": trace.format,
        "requests": int((trace.event <= WRITE).sum()),
        "reads": len(trace.reads),
        "writes": int((trace.event == WRITE).sum()),
        "removals": int((trace.event == REMOVE).sum()),
        "duration": float(trace.time[-1] - trace.time[0]),
        "keys": trace.keys,
        "unique_bytes": int(size.sum()),
        "median_size": float(np.median(size)),
        "keys_read_once": float((reads == 1).mean()),
        "keys_with_ttl": float(expires.mean()),
        "logged_hit_rate": trace.logged_hit_rate,
    }
    classes = np.searchsorted(SIZE_BOUNDS, size)
    present = np.flatnonzero(np.bincount(classes))
    shares = {
        name: np.bincount(classes, weights)[present] / max(weights.sum(), 1)
        for name, weights in (("keys", np.ones(trace.keys)), ("bytes", size), ("reads", reads))
    }
    return Workload(facts, pd.DataFrame({"up_to": SIZE_BOUNDS[present]} | shares), [*trace.notes])
