"""Training learns an eviction policy, and holds it against what could run in its place.

The last fifth of the reads is held out. There the learned policy first meets the simple rules,
and the better of them is the candidate. That must then clearly beat each of stock Redis's
policies and the one that runs today, or there is nothing to deploy.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from harvest.core.errors import InputError
from harvest.eviction.estimate.scoring import MOST_DOUBTFUL, doubt_about, score
from harvest.eviction.learn.fitting import fit_reuse, typical_residents
from harvest.eviction.learn.refinement import adjusted, tune, with_fallbacks
from harvest.eviction.learn.validation import clearly_beats
from harvest.eviction.policy.catalogue import SIMPLE_RULES
from harvest.eviction.policy.format import EvictionPolicy
from harvest.eviction.sim.memory import MODULE_FIXED, REMEMBERED_RECORD, resident_metadata
from harvest.eviction.sim.replay import Evictor, Outcome, Replay, Run
from harvest.eviction.trace.requests import UNFILLED

HELD_OUT = 0.2
FEWEST_READS = 100
# Tuning fits to the first half of the reads that are seen, and needs this many with a value.
FEWEST_FILLED_READS = 20
# A longer trace gains too little from its last fifth to be fitted again.
LONGEST_REFITTED = 2_000_000
STOCK = ("random", "lru", "lfu")
LEARNED = "learned"
CURRENT = "current"


@dataclass(frozen=True)
class TrainedEvictor:
    """This is the result of training: the best policy that was found, and whether to deploy it.

    `candidate` is that policy, and `chosen` names its row of `validation`: `learned`, or a simple
    rule. It is `better` if it clearly beat stock Redis and the current policy on held-out reads.
    """

    candidate: EvictionPolicy
    better: bool
    chosen: str
    validation: pd.DataFrame
    held_out_reads: int
    metadata_bytes: int
    notes: list[str]

    @property
    def policy(self) -> EvictionPolicy | None:
        """The policy to deploy, or None if nothing is better than what runs."""
        return self.candidate if self.better else None

    def summary(self) -> dict[str, object]:
        """Return what `--json` prints."""
        return {
            "better": self.better,
            "chosen": self.chosen,
            "validation": self.validation.to_dict("records"),
            "held_out_reads": self.held_out_reads,
            "metadata_bytes": self.metadata_bytes,
            "notes": self.notes,
        }


class _Candidate(NamedTuple):
    name: str
    policy: EvictionPolicy
    notes: list[str]


class _Comparison:
    """A comparison keeps each policy's outcome by name, and judges them on held-out reads."""

    def __init__(self, replay: Replay) -> None:
        self.replay = replay
        self.seen_reads = int(len(replay.trace.reads) * (1 - HELD_OUT))
        self.outcomes: dict[str, Outcome] = {}

    def add(self, policies: Mapping[str, Evictor]) -> None:
        outcomes = self.replay.run_all([Run(policy) for policy in policies.values()])
        self.outcomes.update(zip(policies, outcomes, strict=True))

    def held_out(self, name: str) -> np.ndarray:
        return self.outcomes[name].hits[self.seen_reads :]

    def hits(self, name: str) -> int:
        return int(self.held_out(name).sum())

    def clearly_beats(self, name: str, rival: str) -> bool:
        trace = self.replay.trace
        keys = trace.key[trace.reads[self.seen_reads :]]
        return clearly_beats(self.held_out(name), self.held_out(rival), keys)

    def table(self) -> pd.DataFrame:
        rows = [
            {"policy": name, **score(self.replay.trace, outcome, self.seen_reads)}
            for name, outcome in self.outcomes.items()
        ]
        ranked = pd.DataFrame(rows).sort_values("hit_rate", ascending=False, kind="stable")
        return ranked.reset_index(drop=True)


def train_on_trace(
    replay: Replay,
    effort: float,
    seed: int,
    current: Evictor | None = None,
    replaced: EvictionPolicy | None = None,
) -> TrainedEvictor:
    """Learn a policy and validate it.

    `current` is the policy that runs today. If that is not known, it is taken to be the one that
    would be `replaced`, unless training has only found that one again.
    """
    comparison = _Comparison(replay)
    _check_length(comparison)
    comparison.add({**SIMPLE_RULES, **{name: name for name in STOCK}})
    candidate = _find_candidate(comparison, effort, seed)
    notes = [*replay.trace.notes, *candidate.notes]

    if current is None and replaced is not None and replaced != candidate.policy:
        current = replaced
        notes.append(f"`{CURRENT}` is the policy at --out. If another runs, give it as --current.")
    if current is not None:
        comparison.add({CURRENT: current})
    objection = _objection(comparison, candidate.name)
    if objection:
        notes.append(objection)

    metadata = _metadata_bytes(replay, comparison.outcomes[candidate.name])
    if not replay.memory.counts_metadata:
        notes.append(
            f"The module would need about {metadata:,} bytes more for itself. Train with "
            "--maxmemory to have that counted, and the history cut to what pays for itself."
        )
    return TrainedEvictor(
        candidate=candidate.policy,
        better=not objection,
        chosen=candidate.name,
        validation=comparison.table(),
        held_out_reads=len(replay.trace.reads) - comparison.seen_reads,
        metadata_bytes=metadata,
        notes=notes,
    )


def _check_length(comparison: _Comparison) -> None:
    trace = comparison.replay.trace
    first_reads = trace.reads[: comparison.seen_reads // 2]
    if np.count_nonzero(trace.size[first_reads] != UNFILLED) < FEWEST_FILLED_READS:
        raise InputError(
            f"The trace has too few reads to learn from. Give at least {FEWEST_READS}, and better "
            "twenty for each key that fits."
        )


def _find_candidate(comparison: _Comparison, effort: float, seed: int) -> _Candidate:
    """Learn a policy that matches the best simple rule, or else fall back on that rule."""
    replay = comparison.replay
    rule = max(SIMPLE_RULES, key=comparison.hits)
    training = replay.head(replay.trace.reads[comparison.seen_reads])
    history, tuned = tune(training, effort, seed)
    fitted = fit_reuse(training, history, effort, seed)
    residents = typical_residents(training)
    for knobs in with_fallbacks(tuned):
        policy = adjusted(fitted, knobs, residents)
        comparison.add({LEARNED: policy})
        if comparison.hits(LEARNED) >= comparison.hits(rule):
            break
    else:
        note = f"The learned policy lost to {rule}, so the policy is that rule."
        return _Candidate(rule, SIMPLE_RULES[rule], [note])

    notes = []
    if knobs != tuned:
        notes.append(f"The first attempt lost to {rule}, so this figure may flatter a little.")
    if len(replay.trace) <= LONGEST_REFITTED:
        refitted = adjusted(fit_reuse(replay, history, effort, seed), knobs, residents)
        refitted_hits = replay.run(refitted).hits[comparison.seen_reads :].sum()
        if refitted_hits >= comparison.hits(max([rule, *STOCK], key=comparison.hits)):
            policy = refitted
            notes.append("Its network was then fitted again, to the whole trace.")
    return _Candidate(LEARNED, policy, notes)


def _objection(comparison: _Comparison, candidate: str) -> str | None:
    """Say why the candidate should not replace what runs, if there is a reason."""
    outcome = comparison.outcomes[candidate]
    if outcome.full_at is None:
        return "The cache never filled, so nothing was tested. Give a longer trace."
    if doubt := doubt_about(comparison.replay.trace, outcome, comparison.seen_reads):
        if comparison.replay.trace.guessed <= MOST_DOUBTFUL:
            return "The cache filled too late for anything to be tested. Give a longer trace."
        return f"Nothing could be tested: {doubt}. The module's log shows every size."

    unbeaten = [name for name in STOCK if not comparison.clearly_beats(candidate, name)]
    if unbeaten:
        stock = max(unbeaten, key=comparison.hits)
        if comparison.hits(stock) > comparison.hits(candidate):
            return f"Stock Redis's {stock} did better still. Use that, and no module."
        return f"Stock Redis's {stock} was not clearly beaten. Use that, and no module."
    if CURRENT in comparison.outcomes and not comparison.clearly_beats(candidate, CURRENT):
        return "The current policy was not clearly beaten. Keep it."
    return None


def _metadata_bytes(replay: Replay, outcome: Outcome) -> int:
    per_key = np.mean(resident_metadata(replay.trace.key_size))
    return int(MODULE_FIXED + outcome.resident * per_key + outcome.remembered * REMEMBERED_RECORD)
