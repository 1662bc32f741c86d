"""A workload describes a cache's trace, before any policy is tried on it."""

from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pandas as pd

from harvest.eviction.trace.requests import REMOVE, WRITE, Trace

# Each class of sizes ends at four times the last, from 64 bytes up.
SIZE_BOUNDS = 4 ** np.arange(3, 17)


class WorkloadFacts(TypedDict):
    """These are a trace's counts. A key's size is its largest, and `keys_…` are shares."""

    format: str
    requests: int
    reads: int
    writes: int
    removals: int
    duration: float
    keys: int
    unique_bytes: int
    median_size: float
    keys_read_once: float
    keys_with_ttl: float
    logged_hit_rate: float | None


@dataclass(frozen=True)
class Workload:
    """This is what a trace holds.

    `sizes` has a row for each class of sizes, with its shares of the keys, bytes and reads.
    """

    facts: WorkloadFacts
    sizes: pd.DataFrame
    notes: list[str]

    def summary(self) -> dict[str, object]:
        """Return what `--json` prints."""
        return {**self.facts, "sizes": self.sizes.to_dict("records"), "notes": self.notes}


def describe(trace: Trace) -> Workload:
    """Count a trace's requests and keys, and find where its bytes are."""
    stores = np.flatnonzero(trace.has_value)
    size_by_key = np.zeros(trace.keys, np.int64)
    np.maximum.at(size_by_key, trace.key[stores], trace.size[stores].astype(np.int64))
    reads_by_key = np.bincount(trace.key[trace.reads], minlength=trace.keys)
    has_ttl = np.zeros(trace.keys, bool)
    has_ttl[trace.key[trace.ttl > 0]] = True

    facts = WorkloadFacts(
        format=trace.format,
        requests=int(trace.is_request.sum()),
        reads=len(trace.reads),
        writes=int((trace.event == WRITE).sum()),
        removals=int((trace.event == REMOVE).sum()),
        duration=float(trace.time[-1] - trace.time[0]),
        keys=trace.keys,
        unique_bytes=int(size_by_key.sum()),
        median_size=float(np.median(size_by_key)),
        keys_read_once=float((reads_by_key == 1).mean()),
        keys_with_ttl=float(has_ttl.mean()),
        logged_hit_rate=trace.logged_hit_rate,
    )
    return Workload(facts, _size_classes(size_by_key, reads_by_key), list(trace.notes))


def _size_classes(size_by_key: np.ndarray, reads_by_key: np.ndarray) -> pd.DataFrame:
    class_by_key = np.searchsorted(SIZE_BOUNDS, size_by_key)
    present = np.flatnonzero(np.bincount(class_by_key))

    def shares(weight_by_key: np.ndarray) -> np.ndarray:
        totals = np.bincount(class_by_key, weight_by_key)[present]
        return np.asarray(totals / max(weight_by_key.sum(), 1))

    return pd.DataFrame(
        {
            "up_to": SIZE_BOUNDS[present],
            "keys": shares(np.ones(len(size_by_key))),
            "bytes": shares(size_by_key),
            "reads": shares(reads_by_key),
        }
    )
