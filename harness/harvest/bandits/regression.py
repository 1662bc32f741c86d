"""These regressions predict a decision's costs, and its action, from its context.

They are cross-fitted: the log is cut into folds, and each fold is predicted by a model of the
others. A model that had seen a decision would seem to know its cost better than it does.

scikit-learn is imported only where a log has a context, since it is slow to load.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl

from harvest.bandits.decisions import MAX_CATEGORIES, Decisions
from harvest.core.arrays import Floats

FOLDS = 3
# Neighbours are alike, so they go to a fold together, in this many stretches.
STRETCHES = 48
LEAST_ROWS_FOR_CONTEXT = 60
MOST_TRAINING_ROWS = 50_000

# The settings of scikit-learn's models. The trees are few and small, to keep the fits quick.
COST_TREES = {
    "max_iter": 60,
    "learning_rate": 0.2,
    "max_leaf_nodes": 12,
    "early_stopping": True,
    "random_state": 0,
}
ACTION_TREES = {
    "max_iter": 40,
    "learning_rate": 0.25,
    "max_leaf_nodes": 6,
    "l2_regularization": 1,
    "early_stopping": False,
}
LOGISTIC_ITERATIONS = 300


def folds(count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each fold of `count` rows, the rows to train on and the rows held out."""
    stretch = np.arange(count) * STRETCHES // count
    fold = stretch % FOLDS
    for held_out in range(FOLDS):
        training = np.flatnonzero(fold != held_out)
        step = len(training) // MOST_TRAINING_ROWS + 1
        yield training[::step], np.flatnonzero(fold == held_out)


def common_values(column: pl.Series) -> list[str]:
    """Return the commonest values in a column of categories, commonest first."""
    counts = column.drop_nulls().alias("value").value_counts()
    ranked = counts.sort("count", "value", descending=[True, False])
    return ranked["value"].head(MAX_CATEGORIES).to_list()


def encode(context: pl.DataFrame) -> Floats:
    """Turn a context into a matrix of features.

    A number is standardised, and is the mean where it is missing. A category becomes an indicator
    for each of its common values.
    """
    features = []
    for column in context:
        if column.dtype == pl.String:
            for value in common_values(column):
                features.append(column.eq_missing(value).to_numpy())
        else:
            numbers = column.cast(pl.Float64).fill_null(strategy="mean").to_numpy()
            features.append((numbers - numbers.mean()) / (numbers.std() or 1))
    return np.column_stack(features).astype(np.float32)


def predict_costs(decisions: Decisions) -> Floats:
    """Predict a cost for each decision (a row) and action (a column).

    It is the action's mean cost, plus what boosted trees on the context add to that.
    """
    shape = (len(decisions), len(decisions.actions))
    if not _has_context(decisions):
        return np.broadcast_to(_mean_costs(decisions, slice(None)), shape)

    from sklearn.ensemble import HistGradientBoostingRegressor

    features = encode(decisions.context)
    predicted = np.empty(shape, order="F")
    for training, held_out in folds(len(decisions)):
        means = _mean_costs(decisions, training)
        # The trees see an action as the rank of its mean, so one split can part many actions.
        rank = means.argsort().argsort().astype(np.float32)
        taken = decisions.action[training]
        trees = HistGradientBoostingRegressor(**COST_TREES)
        residual = decisions.cost[training] - means[taken]
        trees.fit(np.column_stack([rank[taken], features[training]]), residual)

        queries = np.column_stack([rank[decisions.action[held_out]], features[held_out]])
        for action in range(len(decisions.actions)):
            queries[:, 0] = rank[action]
            predicted[held_out, action] = means[action] + trees.predict(queries)
    return predicted


def predict_actions(decisions: Decisions) -> tuple[Floats, str]:
    """Predict each action's chance at each decision, and name the model that was used.

    It is whichever best predicts the actions that it was not fitted to.
    """
    count = len(decisions)
    shares = np.bincount(decisions.action, minlength=len(decisions.actions)) / count
    candidates = {"each action's share of the log": np.tile(shares, (count, 1))}
    if _has_context(decisions):
        features = encode(decisions.context)
        for name, make_classifier in _classifiers().items():
            candidates[name] = _cross_fitted_chances(decisions, features, make_classifier)
    best = min(candidates, key=lambda name: _log_loss(candidates[name], decisions.action))
    return candidates[best], best


def _has_context(decisions: Decisions) -> bool:
    return decisions.context.width > 0 and len(decisions) >= LEAST_ROWS_FOR_CONTEXT


def _mean_costs(decisions: Decisions, rows: np.ndarray | slice) -> Floats:
    """Return each action's mean cost in these rows, or the rows' mean if they never took it."""
    action = decisions.action[rows]
    cost = decisions.cost[rows]
    times_taken = np.bincount(action, minlength=len(decisions.actions))
    totals = np.bincount(action, cost, minlength=len(decisions.actions))
    return np.where(times_taken > 0, totals / np.maximum(times_taken, 1), cost.mean())


def _classifiers() -> dict[str, Callable[[], Any]]:
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression

    return {
        "logistic regression on the context": lambda: LogisticRegression(
            max_iter=LOGISTIC_ITERATIONS
        ),
        "boosted trees on the context": lambda: HistGradientBoostingClassifier(**ACTION_TREES),
    }


def _cross_fitted_chances(
    decisions: Decisions, features: Floats, make_classifier: Callable[[], Any]
) -> Floats:
    chances = np.zeros((len(decisions), len(decisions.actions)))
    for training, held_out in folds(len(decisions)):
        taken = decisions.action[training]
        seen = np.unique(taken)
        if len(seen) == 1:
            # A classifier needs two classes.
            chances[held_out, seen[0]] = 1
        else:
            classifier = make_classifier().fit(features[training], taken)
            chances[np.ix_(held_out, seen)] = classifier.predict_proba(features[held_out])
    return chances


def _log_loss(chances: Floats, action: np.ndarray) -> float:
    """The floor on a chance keeps one action that was thought impossible from deciding it all."""
    count = len(action)
    chosen = np.maximum(chances[np.arange(count), action], 1 / count)
    return -float(np.log(chosen).sum())
