"""The API for any system's logged decisions: `harvest.evaluate`, `train` and `decide`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harvest.errors import InputError
from harvest.estimators import propensities
from harvest.estimators.bandit import check_estimators
from harvest.estimators.off_policy import OffPolicy
from harvest.estimators.results import Evaluation, recommend, unknowable
from harvest.estimators.table_targets import Target, TargetSpec, read_target, scored
from harvest.learners.table import rows_seen, train_table_policy
from harvest.logs.decisions import Columns, Decisions, read_decision_table, to_decisions
from harvest.logs.tables import Source, plain_name, read_table
from harvest.policies.formats.table import TablePolicy
from harvest.progress import task

MOST_DEFAULT_POLICIES = 20
LEAST_ROWS_TO_TRAIN = 20


@dataclass(frozen=True)
class Training:
    """`evaluation` scores `policy`, as "learned", on the rows that it was not trained on."""

    policy: TablePolicy
    evaluation: Evaluation


def evaluate(
    data: Source,
    policies: Sequence[str] | Mapping[str, TargetSpec] = (),
    *,
    estimators: Sequence[str] = (),
    quantiles: Sequence[float] = (),
    predictions: str | None = None,
    columns: Columns | None = None,
) -> Evaluation:
    """Estimate what other policies would have scored, from rows in order of time.

    A policy is a SPEC, a `TablePolicy`, a series of actions, or a frame with a column of
    probabilities for each action. `predictions` is the prefix of columns that hold your own
    model's outcome for each action.
    """
    columns = columns or Columns()
    table = read_decision_table(data, columns)
    specs = dict(policies) if isinstance(policies, Mapping) else {spec: spec for spec in policies}
    prefixes = [
        s.partition(":")[2]
        for s in specs.values()
        if isinstance(s, str) and s.startswith("columns:")
    ]
    prefixes += [predictions] if predictions else []
    derived = [n for n in table.cells.columns if n.startswith(tuple(map(plain_name, prefixes)))]
    decisions = to_decisions(table, columns, derived)
    model = None
    if predictions:
        names = [
            table.find("predictions", f"{predictions}{action}") for action in decisions.actions
        ]
        model = np.column_stack([table.every_number(str(name)) for name in names])
        model *= -1 if decisions.is_reward else 1
    specs = specs or _baselines(decisions)
    targets = {name: read_target(spec, table, decisions) for name, spec in specs.items()}
    return _evaluate(decisions, targets, estimators, quantiles, model)


def train(data: Source, *, holdout: float = 0.3, columns: Columns | None = None) -> Training:
    """Learn a policy from the earlier rows, and score it on the last `holdout` of them."""
    columns = columns or Columns()
    table = read_decision_table(data, columns)
    decisions = to_decisions(table, columns)
    if not 0.05 <= holdout <= 0.9:
        raise InputError("--holdout is a fraction from 0.05 to 0.9.")
    if len(decisions) < LEAST_ROWS_TO_TRAIN:
        raise InputError(f"{table.source}: training needs at least {LEAST_ROWS_TO_TRAIN} rows.")
    earlier = decisions.rows(slice(round(len(decisions) * (1 - holdout))))
    with task("Training"):
        chosen = _propensities(earlier).chosen
        assert chosen is not None
        policy = train_table_policy(earlier, chosen)
    specs = {"learned": policy, **_baselines(decisions)}
    targets = {name: read_target(spec, table, decisions) for name, spec in specs.items()}
    return Training(policy, _evaluate(decisions, targets))


def decide(policy: TablePolicy, contexts: Source) -> pd.Series:
    """The policy's action for each row that is not empty."""
    table = read_table(contexts, [term.feature for term in policy.score if term.feature])
    return pd.Series(np.array(policy.actions)[scored(policy, table).argmin(axis=1)], name="action")


def _baselines(decisions: Decisions) -> dict[str, TargetSpec]:
    common = np.sort(np.argsort(-np.bincount(decisions.action))[:MOST_DEFAULT_POLICIES])
    constant = [f"only:{decisions.actions[action]}" for action in common]
    return {spec: spec for spec in ["random", *constant]}


def _propensities(decisions: Decisions) -> propensities.Propensities:
    if decisions.propensity is None:
        return propensities.from_regression(decisions, "The table has no probabilities.")
    return propensities.from_log(decisions, decisions.propensity)


def _evaluate(
    decisions: Decisions,
    targets: Mapping[str, Target],
    estimators: Sequence[str] = (),
    quantiles: Sequence[float] = (),
    model: np.ndarray | None = None,
) -> Evaluation:
    check_estimators(estimators)
    seen = rows_seen((target.fitted_to for target in targets.values()), decisions.cost)
    decisions = decisions.rows(slice(seen, None))
    with task("Estimating"):
        found = _propensities(decisions)
        model = None if model is None else model[seen:]
        log = OffPolicy(decisions, found, len(targets), quantiles, model)
        estimates = [
            log.estimate(name, target.chances[seen:], estimator)
            if target.unlogged is None
            else unknowable(name, estimator, f"the log never took {target.unlogged}.")
            for name, target in targets.items()
            for estimator in estimators or ["dr"]
        ]
    # Nothing is worth a change that does not beat what was logged.
    recommended = recommend([e for e in estimates if (e.difference_high or 0) < 0])
    sign = -1 if decisions.is_reward else 1
    facts = {
        "decisions": len(decisions),
        "outcome": "reward" if decisions.is_reward else "cost",
        "logged_mean": sign * float(decisions.cost.mean()),
        "context": decisions.context.columns,
        "probabilities": found.source,
    }
    notes = [found.explanation]
    if seen:
        notes.append(f"The first {seen:,} rows trained a policy, so only the rest were scored.")
    return Evaluation(
        [e.negated() if sign < 0 else e for e in estimates], recommended, facts, notes
    )
