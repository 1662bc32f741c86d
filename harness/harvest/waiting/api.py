"""The API for incidents of unresponsive machines: `harvest.wait`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harvest.bandits.fingerprints import fingerprint, rows_seen
from harvest.bandits.interpreter import scores
from harvest.bandits.policy import TablePolicy
from harvest.bandits.regression import folds
from harvest.core.errors import InputError
from harvest.core.estimates import Evaluation
from harvest.core.progress import task
from harvest.core.specs import policy_file
from harvest.tables.reader import Source
from harvest.waiting.columns import WaitColumns, read_wait_table
from harvest.waiting.downtime import WaitStudy, usual_waits
from harvest.waiting.incidents import Waits, to_waits
from harvest.waiting.learner import WaitLearner

LEARNED, SAVED = "learned", "saved"
LEAST_TO_LEARN = 60
MOST_WAITS = 64


@dataclass(frozen=True)
class Waiting(Evaluation):
    """`policy` was learned from every incident, and is None if they are too few."""

    policy: TablePolicy | None = None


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
    saved, seen, fitted_to = np.zeros(0), 0, fingerprint(log.downtime)
    if policy is not None:
        if not isinstance(policy, TablePolicy):
            policy = policy_file(str(policy), TablePolicy, "a file from `harvest wait --out`")
        seen = rows_seen([policy.fitted_to], log.downtime)
        actions = np.array([log.parse(action) for action in policy.actions])
        saved = actions[scores(policy, table).argmin(axis=1)][seen:]
        log = log.rows(np.arange(seen, len(log)))

    with task("Estimating"):
        study = WaitStudy(log, [*fixed, *np.unique(saved)])
        policies = {log.label(wait): study.fixed(wait) for wait in fixed}
        if policy is not None:
            policies[SAVED] = study.waits.searchsorted(saved)
        learned = None
        known = [wait for wait in fixed if wait <= log.longest]
        if len(log) >= LEAST_TO_LEARN and len(known) > 1:
            learned, policies[LEARNED] = _learn(study, known)
            learned = learned.model_copy(update={"fitted_to": fitted_to})
        estimates = [study.estimate(name, own, len(policies)) for name, own in policies.items()]

    facts: dict[str, Any] = {
        "incidents": len(log),
        "came_back": int(log.came_back.sum()),
        "unit": log.unit and "s",
        "table_unit": log.unit,
        "longest_wait": log.longest,
        "logged_mean": float(log.downtime.mean()),
        "logged_total": float(log.downtime.sum()),
        "weighted": bool((log.weight != 1).any()),
        "context": log.context.columns,
    }
    if learned:
        places, counts = np.unique(policies[LEARNED], return_counts=True)
        labels = [log.label(wait) for wait in study.waits[places]]
        facts["learned_waits"] = dict(zip(labels, (counts / len(log)).tolist(), strict=True))
    notes = _notes(log, study.steering, learned is not None, seen)
    return Waiting([*estimates], study.recommend(estimates, policies), facts, notes, learned)


def _learn(study: WaitStudy, waits: Sequence[float]) -> tuple[TablePolicy, np.ndarray]:
    """The policy from all incidents, and each one's wait under a policy that never saw it."""
    log, places = study.log, study.waits.searchsorted(waits)
    learner, downtime = WaitLearner(log.context, log.weight), study.implied.downtime[:, places]
    chosen = np.empty(len(log), np.int64)
    for training, held_out in folds(len(log)):
        chosen[held_out] = places[learner.choose(learner.fit(training, downtime), held_out)]
    weights = learner.fit(np.arange(len(log)), downtime)
    return learner.encoding.policy([log.label(wait) for wait in waits], weights), chosen


def _notes(log: Waits, steering: Sequence[str], learned: bool, seen: int) -> list[str]:
    notes = [
        f"No machine was given longer than {log.label(log.longest)}, "
        "so a longer wait cannot be known."
    ]
    if len(np.unique(log.ended[~log.came_back])) > 1:
        by = f", and depended on {', '.join(steering)}" if steering else ""
        notes.append(
            f"The logged waits varied{by}. Each outcome is weighted by its chance of being "
            "revealed, which is right unless something outside the context, such as an "
            "operator's hunch, steered both the wait and the recovery."
        )
    if missing := int(np.isnan(log.reboot).sum()):
        notes.append(
            f"{missing:,} machines that came back have no reboot cost. "
            "They are given that of like machines which were rebooted."
        )
    notes.append(
        "Each incident scores a policy that was learned from two thirds of the others."
        if learned
        else f"Learning a wait takes {LEAST_TO_LEARN} incidents, and two waits that can be known."
    )
    if seen:
        notes.append(f"The first {seen:,} rows trained the saved policy, and were left out.")
    if log.unit is None:
        notes.append("The table names no unit, so times are as it has them. --unit gives one.")
    return notes
