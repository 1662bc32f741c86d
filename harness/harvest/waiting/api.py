"""This is the API for incidents of unresponsive machines: `harvest.wait`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harvest.bandits.fingerprints import fingerprint, rows_seen
from harvest.bandits.improvement import LEARNED, beats_the_log
from harvest.bandits.interpreter import scores
from harvest.bandits.policy import FittedTo, TablePolicy
from harvest.bandits.regression import folds
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.core.progress import task
from harvest.core.specs import policy_file
from harvest.tables.reader import Source, Table
from harvest.waiting.answer import Waiting, assumptions, describe
from harvest.waiting.candidates import usual_waits
from harvest.waiting.columns import WaitColumns, read_wait_table
from harvest.waiting.downtime import Policy, WaitEstimate, WaitStudy
from harvest.waiting.incidents import Waits, to_waits
from harvest.waiting.learner import WaitLearner

SAVED = "saved"
LEAST_TO_LEARN = 60
MOST_WAITS = 64


@dataclass(frozen=True)
class _Saved:
    """These are a saved policy's `waits`, for the incidents after the `seen` that trained it."""

    waits: Floats
    seen: int


@dataclass(frozen=True)
class _Learned:
    """This is the `policy` from all incidents, with each one's wait under one that never saw it."""

    policy: TablePolicy
    cross_fitted: Policy


def wait(
    incidents: Source,
    waits: Sequence[str | float] = (),
    *,
    policy: str | Path | TablePolicy | None = None,
    columns: WaitColumns | None = None,
) -> Waiting:
    """Estimate the downtime under fixed waits and under a learned one, from incidents in order.

    A wait is a number in the table's unit, or text such as "90s". `policy` is one that was
    learned before, to be scored on the incidents that did not train it.
    """
    columns = columns or WaitColumns()
    with task("Reading"):
        table = read_wait_table(incidents, columns)
        log = to_waits(table, columns)
    fixed = sorted({log.parse(wait) for wait in waits}) or usual_waits(log)
    if len(fixed) > MOST_WAITS:
        raise InputError(f"The limit is {MOST_WAITS} waits. Give fewer.")
    saved = None if policy is None else _apply_saved(policy, table, log)
    with task("Estimating"):
        return _compare(log, fixed, saved)


def _apply_saved(policy: str | Path | TablePolicy, table: Table, log: Waits) -> _Saved:
    if not isinstance(policy, TablePolicy):
        policy = policy_file(str(policy), TablePolicy, "a file from `harvest wait --out`")
    seen = rows_seen([policy.fitted_to], log.downtime)
    actions = np.array([log.parse(action) for action in policy.actions])
    waits = actions[scores(policy, table).argmin(axis=1)]
    return _Saved(waits[seen:], seen)


def _compare(log: Waits, fixed: Sequence[float], saved: _Saved | None) -> Waiting:
    """Score the fixed waits, the saved policy and a newly learned one on the same incidents."""
    fitted_to = fingerprint(log.downtime)
    candidates = list(fixed)
    if saved:
        log = log.rows(np.arange(saved.seen, len(log)))
        candidates.extend(np.unique(saved.waits))
    study = WaitStudy(log, candidates)

    policies = {log.label(wait): study.fixed(wait) for wait in fixed}
    if saved:
        policies[SAVED] = study.waits.searchsorted(saved.waits)
    learned = _learn(study, fixed, fitted_to)
    if learned:
        policies[LEARNED] = learned.cross_fitted
    estimates = {name: study.estimate(name, own, len(policies)) for name, own in policies.items()}

    return Waiting(
        estimates=list(estimates.values()),
        recommended=study.recommend(list(estimates.values()), policies),
        facts=describe(study, policies.get(LEARNED)),
        notes=_notes(study, learned, saved),
        policy=learned.policy if learned else None,
        better=_is_better(study, estimates, policies),
    )


def _learn(study: WaitStudy, fixed: Sequence[float], fitted_to: FittedTo) -> _Learned | None:
    """Learn to choose among those of the `fixed` waits that can be known, if there is enough."""
    log = study.log
    waits = [wait for wait in fixed if wait <= log.longest]
    if len(log) < LEAST_TO_LEARN or len(waits) < 2:
        return None
    places = study.waits.searchsorted(waits)
    downtime = study.implied.downtime[:, places]
    learner = WaitLearner(log.context, log.weight)

    cross_fitted = np.empty(len(log), np.int64)
    for training, held_out in folds(len(log)):
        weights = learner.fit(training, downtime)
        cross_fitted[held_out] = places[learner.choose(weights, held_out)]

    weights = learner.fit(np.arange(len(log)), downtime)
    actions = [log.label(wait) for wait in waits]
    return _Learned(learner.encoding.policy(actions, weights, fitted_to), cross_fitted)


def _is_better(
    study: WaitStudy, estimates: Mapping[str, WaitEstimate], policies: Mapping[str, Policy]
) -> bool:
    """Say whether the learned policy surely beats what runs.

    That is the logged waits, and also a saved policy: a log that explores is worse than the policy
    behind it. A saved policy whose downtime cannot be known did not write this log.
    """
    if LEARNED not in estimates or not beats_the_log(estimates[LEARNED]):
        return False
    if SAVED not in estimates or estimates[SAVED].mean is None:
        return True
    return study.surely_beats(policies[LEARNED], policies[SAVED])


def _notes(study: WaitStudy, learned: _Learned | None, saved: _Saved | None) -> list[str]:
    notes = assumptions(study)
    if learned:
        notes.append(
            "Each incident scores a policy that was learned from two thirds of the others."
        )
    else:
        notes.append(
            f"Learning a wait takes {LEAST_TO_LEARN} incidents, and two waits that can be known."
        )
    if saved and saved.seen:
        notes.append(f"The first {saved.seen:,} rows trained the saved policy, and were left out.")
    if study.log.unit is None:
        notes.append("The table names no unit, so times are as it has them. --unit gives one.")
    return notes
