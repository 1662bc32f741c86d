"""This module parts incidents into groups, within which the logged wait ignored the machine.

Operators may reboot some kinds of machine sooner than others. To correct for hidden outcomes, those
kinds must be told apart. So a tree is grown on the context, and a group is split for as long as a
log-rank test finds that one side was rebooted sooner than the other.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from harvest.core.arrays import Floats
from harvest.waiting.incidents import Waits
from harvest.waiting.survival import KaplanMeier

# Reboots are compared in this many spans of time, so that early and late gaps do not cancel.
SPANS = 8
# A column of numbers is tried at no more than this many thresholds.
MOST_LEVELS = 256
LEAST_IN_GROUP = 25
MOST_DEPTH = 10
# A split's χ² must pass this, and twice its degrees of freedom more.
LEAST_CHI_SQUARED = 20


@dataclass(frozen=True)
class Groups:
    """These are the `rows` of each group, and the `columns` that the logged waits depended on."""

    rows: list[np.ndarray]
    columns: list[str]


@dataclass(frozen=True)
class _Split:
    """A split cuts a group in two by one column. `side` marks the rows of one part."""

    column: str
    side: np.ndarray
    chi_squared: float


def like_groups(log: Waits) -> Groups:
    """Split the incidents until nothing in the context says which are rebooted early."""
    groups = []
    columns = set()
    unsplit = [(np.arange(len(log)), 0)]
    while unsplit:
        rows, depth = unsplit.pop()
        split = _best_split(log, rows) if depth < MOST_DEPTH else None
        if split is None:
            groups.append(rows)
        else:
            columns.add(split.column)
            unsplit.append((rows[split.side], depth + 1))
            unsplit.append((rows[~split.side], depth + 1))
    return Groups(groups, sorted(columns))


def _best_split(log: Waits, rows: np.ndarray) -> _Split | None:
    """Return the split whose sides differ most in their reboots, if they surely differ."""
    came_back = log.came_back[rows]
    curves = KaplanMeier(log.ended[rows], came_back)
    reboots_were_uncertain = (curves.reboot_hazard > 0) & (curves.reboot_hazard < 1)
    if log.context.width == 0 or not reboots_were_uncertain.any():
        return None
    test = _LogRankTest(curves, came_back)
    splits = (test.best_split(column) for column in log.context[rows])
    best = max(splits, key=lambda split: split.chi_squared)
    return best if best.chi_squared > LEAST_CHI_SQUARED + 2 * test.spans else None


class _LogRankTest:
    """This test asks whether some of a group had more reboots than the group's hazard explains.

    It keeps, for each span of time (a row) and incident (a column), the reboots that were observed
    less those that were expected, and the variance of that.
    """

    def __init__(self, curves: KaplanMeier, came_back: np.ndarray) -> None:
        hazard = curves.reboot_hazard
        variance = hazard * (1 - hazard)
        # Each span has about the same number of reboots.
        earlier_reboots = curves.reboots.cumsum() - curves.reboots
        span = (earlier_reboots * SPANS // curves.reboots.sum()).astype(int)
        in_span = span == np.unique(span[variance > 0])[:, None]
        self.spans = len(in_span)

        def while_at_risk(by_time: Floats) -> Floats:
            running_total = np.pad(np.cumsum(in_span * by_time, axis=1), [(0, 0), (1, 0)])
            return running_total[:, curves.times_at_risk]

        observed = in_span[:, curves.place] & ~came_back
        self._excess = observed - while_at_risk(hazard)
        self._variance = while_at_risk(variance)

    def best_split(self, column: pl.Series) -> _Split:
        """Try each category against the rest, or the numbers up to each threshold."""
        is_number = column.dtype != pl.String
        level = column.rank("dense").fill_null(0).to_numpy().astype(np.int64)
        if is_number:
            level = level * MOST_LEVELS // max(level.max() + 1, MOST_LEVELS)

        def total_by_side(amounts: Floats) -> Floats:
            totals = np.array([np.bincount(level, row) for row in amounts], dtype=float)
            return totals.cumsum(axis=1) if is_number else totals

        excess = total_by_side(self._excess)
        own_variance = total_by_side(self._variance)
        variance = own_variance * (1 - own_variance / self._variance.sum(axis=1, keepdims=True))
        # The 1 keeps a single rare reboot from passing for evidence.
        chi_squared = (excess**2 / (variance + 1)).sum(axis=0)

        (size,) = total_by_side(np.ones((1, len(level))))
        chi_squared[np.minimum(size, len(level) - size) < LEAST_IN_GROUP] = 0
        best = chi_squared.argmax()
        side = level <= best if is_number else level == best
        return _Split(column.name, side, chi_squared[best])
