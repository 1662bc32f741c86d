"""Learns an eviction policy, and holds it against simple rules on requests that it never saw."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from harvest.core.errors import InputError
from harvest.eviction.estimate.hit_rates import hit_rate_row
from harvest.eviction.learn.refinement import adjusted, retreats, tune
from harvest.eviction.learn.reuse import fit_reuse, typical_residents
from harvest.eviction.policy.catalogue import SIMPLE_RULES
from harvest.eviction.policy.format import EvictionPolicy
from harvest.eviction.sim.cache import Evictor, Outcome, Replay
from harvest.eviction.sim.memory import MODULE_FIXED, REMEMBERED_RECORD, resident_metadata
from harvest.eviction.trace.requests import UNFILLED

HELD_OUT = 0.2
FEWEST_READS = 100
# A longer trace gains too little from its last fifth to be fitted again.
LONGEST_REFITTED = 2_000_000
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

    @property
    def candidate(self) -> EvictionPolicy:
        """The best policy that training found, whether or not it beats what runs."""
        return self.policy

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
    rivals: dict[str, Evictor] = {**SIMPLE_RULES, **{name: name for name in STOCK}}
    outcomes = dict(zip(rivals, replay.run_all([(p, 1) for p in rivals.values()]), strict=True))
    hits = {name: int(outcome.hits[seen:].sum()) for name, outcome in outcomes.items()}
    rule, notes = max(SIMPLE_RULES, key=hits.__getitem__), list(trace.notes)

    training = replay.head(trace.reads[seen])
    history, tuned = tune(training, effort, seed)
    fitted, residents = fit_reuse(training, history, effort, seed), typical_residents(training)
    for knobs in dict.fromkeys(retreats(tuned)):
        policy = adjusted(fitted, knobs, residents)
        outcomes["learned"] = replay.run(policy)
        hits["learned"] = int(outcomes["learned"].hits[seen:].sum())
        if hits["learned"] >= hits[rule]:
            break
    chosen = "learned" if hits["learned"] >= hits[rule] else rule

    if chosen == rule:
        policy = SIMPLE_RULES[rule]
        notes.append(f"The learned policy lost to {rule}, so the policy is that rule.")
    elif knobs != tuned:
        notes.append(f"The first attempt lost to {rule}, so this figure may flatter a little.")
    if chosen != rule and len(trace) <= LONGEST_REFITTED:
        again = adjusted(fit_reuse(replay, history, effort, seed), knobs, residents)
        if replay.run(again).hits[seen:].sum() >= hits[rule]:
            policy = again
            notes.append("Its network was then fitted again, to the whole trace.")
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
