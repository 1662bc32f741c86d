"""Learns an eviction policy, and holds it against simple rules on requests that it never saw."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from harvest.errors import InputError
from harvest.estimators.hit_rates import hit_rate_row
from harvest.learners.refinement import learn
from harvest.logs.trace import UNFILLED
from harvest.policies.evictors import SIMPLE_RULES
from harvest.policies.formats.eviction import EvictionPolicy
from harvest.replay.cache import Evictor, Outcome, Replay
from harvest.replay.memory import MODULE_FIXED, REMEMBERED_RECORD, resident_metadata

HELD_OUT = 0.2
FEWEST_READS = 100
# A longer trace gains too little from its last fifth to be learned again.
LONGEST_RELEARNED = 500_000
STOCK = ("random", "lru", "lfu")


@dataclass(frozen=True)
class TrainedEvictor:
    """`chosen` names the row of `validation` that `policy` is: `learned`, or a simple rule."""

    policy: EvictionPolicy
    chosen: str
    validation: pd.DataFrame
    held_out_reads: int
    metadata_bytes: int
    notes: list[str]

    def summary(self) -> dict[str, Any]:
        facts = {name: value for name, value in vars(self).items() if name != "policy"}
        return facts | {"validation": self.validation.to_dict("records")}


def train_on_trace(replay: Replay, effort: float, seed: int) -> TrainedEvictor:
    trace = replay.trace
    seen = int(len(trace.reads) * (1 - HELD_OUT))
    if (trace.size[trace.reads[: seen // 2]] != UNFILLED).sum() < FEWEST_READS * (1 - HELD_OUT) / 4:
        raise InputError(
            f"The trace has too few reads to learn from. Give at least {FEWEST_READS}, and better "
            "twenty for each key that fits."
        )
    files = {"learned": learn(replay.head(trace.reads[seen]), effort, seed), **SIMPLE_RULES}
    policies: dict[str, Evictor] = {**files, **{name: name for name in STOCK}}
    outcomes = dict(zip(policies, replay.run_all([(p, 1) for p in policies.values()]), strict=True))
    hits = {name: int(outcome.hits[seen:].sum()) for name, outcome in outcomes.items()}
    chosen = max(files, key=hits.__getitem__)
    policy, notes = files[chosen], list(trace.notes)

    if chosen != "learned":
        notes.append(f"The learned policy lost to {chosen}, so the policy is that rule.")
    elif len(trace) <= LONGEST_RELEARNED:
        again = learn(replay, effort, seed)
        if replay.run(again).hits[seen:].sum() >= max(hits[name] for name in SIMPLE_RULES):
            policy = again
            notes.append("The policy was then learned again from the whole trace.")
    if hits[stock := max(STOCK, key=hits.__getitem__)] > hits[chosen]:
        notes.append(f"Stock Redis's {stock} did better still. Use that, and no module.")
    if outcomes[chosen].full_at is None:
        notes.append("The cache never filled, so nothing was tested. Give a longer trace.")
    metadata = _metadata_bytes(replay, outcomes[chosen])
    if not replay.memory.counts_metadata:
        notes.append(
            f"The module would need about {metadata:,} bytes more for itself. Train with "
            "--maxmemory to have that counted, and the history cut to what pays for itself."
        )
    rows = [{"policy": name} | hit_rate_row(trace, o.hits, seen) for name, o in outcomes.items()]
    validation = pd.DataFrame(rows).sort_values("hit_rate", ascending=False, kind="stable")
    return TrainedEvictor(
        policy, chosen, validation.reset_index(drop=True), len(trace.reads) - seen, metadata, notes
    )


def _metadata_bytes(replay: Replay, outcome: Outcome) -> int:
    per_key = np.mean(resident_metadata(replay.trace.key_size))
    return int(MODULE_FIXED + outcome.resident * per_key + outcome.remembered * REMEMBERED_RECORD)
