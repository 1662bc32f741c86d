"""Cross-fitted regressions: no decision is predicted by a model that was fitted to it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl

from harvest.bandits.decisions import MAX_CATEGORIES, Decisions
from harvest.core.arrays import Floats

FOLDS = 3
# Neighbours are alike, so they go to a fold together.
STRETCHES = 48
LEAST_ROWS = 60
MOST_TRAINING_ROWS = 50_000


def folds(count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    fold = np.arange(count) * STRETCHES // count % FOLDS
    for held_out in range(FOLDS):
        training = np.flatnonzero(fold != held_out)
        yield training[:: len(training) // MOST_TRAINING_ROWS + 1], np.flatnonzero(fold == held_out)


def common_values(column: pl.Series) -> list[str]:
    counts = column.drop_nulls().alias("value").value_counts()
    return (
        counts.sort("count", "value", descending=[True, False])["value"]
        .head(MAX_CATEGORIES)
        .to_list()
    )


def encode(context: pl.DataFrame) -> Floats:
    """Standardised numbers, with the mean where one is missing, and an indicator a category."""
    columns = []
    for column in context:
        if column.dtype == pl.String:
            columns += [column.eq_missing(value).to_numpy() for value in common_values(column)]
        else:
            values = column.cast(pl.Float64).fill_null(strategy="mean").to_numpy()
            columns.append((values - values.mean()) / (values.std() or 1))
    return np.column_stack(columns).astype(np.float32)


def _has_context(decisions: Decisions) -> bool:
    return decisions.context.width > 0 and len(decisions) >= LEAST_ROWS


def predict_costs(decisions: Decisions) -> Floats:
    """A cost for each decision and action: each action's mean, plus what trees add to it."""
    count, actions = len(decisions), len(decisions.actions)
    action, cost = decisions.action, decisions.cost

    def means(rows: np.ndarray | slice) -> Floats:
        taken = np.bincount(action[rows], minlength=actions)
        totals = np.bincount(action[rows], cost[rows], minlength=actions)
        return np.where(taken > 0, totals / np.maximum(taken, 1), cost[rows].mean())

    if not _has_context(decisions):
        return np.broadcast_to(means(slice(None)), (count, actions))

    from sklearn.ensemble import HistGradientBoostingRegressor

    features, predicted = encode(decisions.context), np.empty((count, actions), order="F")
    for training, held_out in folds(count):
        base = means(training)
        # Trees can group actions by their rank, however many there are.
        rank = base.argsort().argsort().astype(np.float32)
        trees = HistGradientBoostingRegressor(
            max_iter=60, learning_rate=0.2, max_leaf_nodes=12, early_stopping=True, random_state=0
        )
        taken = action[training]
        trees.fit(np.column_stack([rank[taken], features[training]]), cost[training] - base[taken])
        asked = np.column_stack([rank[action[held_out]], features[held_out]])
        for candidate in range(actions):
            asked[:, 0] = rank[candidate]
            predicted[held_out, candidate] = base[candidate] + trees.predict(asked)
    return predicted


def predict_actions(decisions: Decisions) -> tuple[Floats, str]:
    """Each action's chance at each decision, from the model that best predicts held-out ones."""
    count, actions, action = len(decisions), len(decisions.actions), decisions.action
    shares = np.tile(np.bincount(action, minlength=actions) / count, (count, 1))
    tables = {"each action's share of the log": shares}
    if _has_context(decisions):
        from sklearn.ensemble import HistGradientBoostingClassifier
        from sklearn.linear_model import LogisticRegression

        features = encode(decisions.context)
        models: dict[str, Callable[[], Any]] = {
            "logistic regression on the context": lambda: LogisticRegression(max_iter=300),
            "boosted trees on the context": lambda: HistGradientBoostingClassifier(
                max_iter=40,
                learning_rate=0.25,
                max_leaf_nodes=6,
                l2_regularization=1,
                early_stopping=False,
            ),
        }
        for name, model in models.items():
            tables[name] = table = np.zeros((count, actions))
            for training, held_out in folds(count):
                seen = np.unique(action[training])
                if len(seen) == 1:
                    table[held_out, seen[0]] = 1
                else:
                    fitted = model().fit(features[training], action[training])
                    table[np.ix_(held_out, seen)] = fitted.predict_proba(features[held_out])

    def surprise(name: str) -> float:
        return -float(np.log(np.maximum(tables[name][np.arange(count), action], 1 / count)).sum())

    best = min(tables, key=surprise)
    return tables[best], best
