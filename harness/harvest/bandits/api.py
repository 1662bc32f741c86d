"""The API for any system's logged decisions: `harvest.evaluate`, `train` and `decide`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from harvest.bandits import propensities
from harvest.bandits.decisions import Columns, Decisions, read_decision_table, to_decisions
from harvest.bandits.estimators import check_estimators
from harvest.bandits.learner import rows_seen, train_table_policy
from harvest.bandits.off_policy import OffPolicy
from harvest.bandits.policy import TablePolicy
from harvest.bandits.targets import TargetSpec, read_target, resolved, scored
from harvest.core.errors import InputError
from harvest.core.estimates import Estimate, Evaluation, recommend, unknowable
from harvest.core.parallel import in_parallel
from harvest.core.progress import task
from harvest.tables.reader import Source, Table, plain_name, read_table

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
        model = np.array([table.every_number(str(name)) for name in names]).T
        model *= -1 if decisions.is_reward else 1
    return _evaluate(table, decisions, specs or _baselines(decisions), estimators, quantiles, model)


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
    return Training(policy, _evaluate(table, decisions, specs))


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
    table: Table,
    logged: Decisions,
    specs: Mapping[str, TargetSpec],
    estimators: Sequence[str] = (),
    quantiles: Sequence[float] = (),
    model: np.ndarray | None = None,
) -> Evaluation:
    check_estimators(estimators)
    specs = {name: resolved(spec) for name, spec in specs.items()}
    fitted = [spec.fitted_to for spec in specs.values() if isinstance(spec, TablePolicy)]
    seen = rows_seen(fitted, logged.cost)
    decisions = logged.rows(slice(seen, None))

    def estimate(policy: tuple[str, TargetSpec]) -> list[Estimate]:
        name, target = policy[0], read_target(policy[1], table, logged)
        return [
            log.estimate(name, target.chances[seen:], estimator)
            if target.unlogged is None
            else unknowable(name, estimator, f"the log never took {target.unlogged}.")
            for estimator in estimators or ["dr"]
        ]

    with task("Estimating"):
        found = _propensities(decisions)
        model = None if model is None else model[seen:]
        log = OffPolicy(decisions, found, len(specs), quantiles, model)
        # The first policy fits the model that the others share.
        first, *others = specs.items()
        estimates = estimate(first) + [e for own in in_parallel(estimate, others) for e in own]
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
