"""This is the API for any system's logged decisions: `harvest.evaluate`, `train` and `decide`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TypedDict

import numpy as np
import pandas as pd

from harvest.bandits import propensities
from harvest.bandits.decisions import Columns, Decisions, read_decision_table, to_decisions
from harvest.bandits.estimators import DEFAULT_ESTIMATOR, check_estimators
from harvest.bandits.fingerprints import rows_seen
from harvest.bandits.improvement import LEARNED, beats_the_log, save_if_better
from harvest.bandits.interpreter import scores
from harvest.bandits.learner import train_table_policy
from harvest.bandits.off_policy import OffPolicy
from harvest.bandits.policy import TablePolicy
from harvest.bandits.targets import TargetSpec, numbers_by_action, read_target, with_file_loaded
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.core.estimates import Estimate, Evaluation, recommend, unknowable
from harvest.core.parallel import in_parallel
from harvest.core.progress import task
from harvest.tables.reader import Source, Table, plain_name, read_table

MOST_DEFAULT_POLICIES = 20
LEAST_ROWS_TO_TRAIN = 20
LEAST_HOLDOUT = 0.05
MOST_HOLDOUT = 0.9


class TableFacts(TypedDict):
    """These are the `facts` of an evaluation of a table: what the scored rows were like."""

    decisions: int
    outcome: str
    logged_mean: float
    context: list[str]
    probabilities: str


@dataclass(frozen=True)
class Training:
    """A training is a learned policy, with its evaluation on the rows that did not train it.

    The evaluation calls it "learned". It is `better` if it surely beats the logged policy there.
    """

    policy: TablePolicy
    evaluation: Evaluation
    better: bool

    def save_if_better(self, path: Path) -> None:
        """Write the policy's file if it is `better`, and add a note on what was done."""
        self.evaluation.notes.append(save_if_better(self.policy, self.better, path))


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
    decisions = to_decisions(table, columns, _prefixed_columns(table, specs.values(), predictions))
    predicted_costs = None
    if predictions:
        predicted = numbers_by_action(table, predictions, decisions.actions)
        predicted_costs = -predicted if decisions.is_reward else predicted
    specs = specs or _baselines(decisions)
    return _evaluate(table, decisions, specs, estimators, quantiles, predicted_costs)


def train(data: Source, *, holdout: float = 0.3, columns: Columns | None = None) -> Training:
    """Learn a policy from the earlier rows, and score it on the last `holdout` of them."""
    columns = columns or Columns()
    table = read_decision_table(data, columns)
    decisions = to_decisions(table, columns)
    if not LEAST_HOLDOUT <= holdout <= MOST_HOLDOUT:
        raise InputError(f"--holdout is a fraction from {LEAST_HOLDOUT} to {MOST_HOLDOUT}.")
    if len(decisions) < LEAST_ROWS_TO_TRAIN:
        raise InputError(f"{table.source}: training needs at least {LEAST_ROWS_TO_TRAIN} rows.")

    earlier = decisions.rows(slice(round(len(decisions) * (1 - holdout))))
    with task("Training"):
        propensity = _propensities(earlier).chosen
        assert propensity is not None
        policy = train_table_policy(earlier, propensity)
    evaluation = _evaluate(table, decisions, {LEARNED: policy, **_baselines(decisions)})
    learned = evaluation.estimates[0]
    return Training(policy, evaluation, beats_the_log(learned, decisions.is_reward))


def decide(policy: TablePolicy, contexts: Source) -> pd.Series:
    """Return the policy's action for each row that is not empty."""
    features = [term.feature for term in policy.score if term.feature]
    table = read_table(contexts, features)
    lowest = scores(policy, table).argmin(axis=1)
    return pd.Series(np.array(policy.actions)[lowest], name="action")


def _prefixed_columns(
    table: Table, specs: Iterable[TargetSpec], predictions: str | None
) -> list[str]:
    """Name the columns that hold a policy's chances or a model's outcomes. They are no context."""
    prefixes = [predictions] if predictions else []
    for spec in specs:
        if isinstance(spec, str) and spec.startswith("columns:"):
            prefixes.append(spec.removeprefix("columns:"))
    plain_prefixes = tuple(plain_name(prefix) for prefix in prefixes)
    return [name for name in table.cells.columns if name.startswith(plain_prefixes)]


def _baselines(decisions: Decisions) -> dict[str, TargetSpec]:
    """Return the policies that need no context: a random action, and always each common one."""
    commonest_first = np.argsort(-np.bincount(decisions.action))
    common = np.sort(commonest_first[:MOST_DEFAULT_POLICIES])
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
    predicted_costs: Floats | None = None,
) -> Evaluation:
    """Estimate every policy by every estimator, on the rows that trained none of the policies."""
    check_estimators(estimators)
    estimators = estimators or [DEFAULT_ESTIMATOR]
    specs = {name: with_file_loaded(spec) for name, spec in specs.items()}
    fingerprints = [spec.fitted_to for spec in specs.values() if isinstance(spec, TablePolicy)]
    seen = rows_seen(fingerprints, logged.cost)
    decisions = logged.rows(slice(seen, None))
    if predicted_costs is not None:
        predicted_costs = predicted_costs[seen:]

    with task("Estimating"):
        log = OffPolicy(decisions, _propensities(decisions), len(specs), quantiles, predicted_costs)

        def estimate(name: str) -> list[Estimate]:
            target = read_target(specs[name], table, logged)
            if target.unlogged is not None:
                why = f"the log never took {target.unlogged}."
                return [unknowable(name, estimator, why) for estimator in estimators]
            chances = target.chances[seen:]
            return [log.estimate(name, chances, estimator) for estimator in estimators]

        # The first policy goes alone, since it fits the model that the others share.
        first, *others = specs
        estimates = list(chain(estimate(first), *in_parallel(estimate, others)))
    return _conclude(log, estimates, seen)


def _conclude(log: OffPolicy, estimates: list[Estimate], seen: int) -> Evaluation:
    """Recommend a policy from the estimated costs, and turn costs back into rewards if need be."""
    decisions = log.decisions
    recommended = recommend([estimate for estimate in estimates if beats_the_log(estimate)])
    logged_mean = float(decisions.cost.mean())
    if decisions.is_reward:
        logged_mean = -logged_mean
        estimates = [estimate.negated() for estimate in estimates]
    facts = TableFacts(
        decisions=len(decisions),
        outcome="reward" if decisions.is_reward else "cost",
        logged_mean=logged_mean,
        context=decisions.context.columns,
        probabilities=log.propensities.source,
    )
    notes = [log.propensities.explanation]
    if seen:
        notes.append(f"The first {seen:,} rows trained a policy, so only the rest were scored.")
    return Evaluation(estimates, recommended, facts, notes)
