"""What other waits would have cost, from the outcomes that a logged wait implies.

A machine that was given w reveals every wait up to w and, if it came back, every wait at all.
Averaging what is revealed flatters long waits, which only the lucky machines reveal. So each
outcome is weighted by 1 / the chance that it was revealed, as in "Sayer: Using Implicit Feedback to
Optimize System Policies". Where it was not, the machine's like stand in for it, and their weight is
taken back from all that ran the same risk. That adds nothing on average, and removes most noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from harvest.bandits.regression import encode
from harvest.core.arrays import Floats
from harvest.waiting.incidents import Waits

# Groups are told apart by their reboots in this many spans of time.
SPANS = 8
LEVELS = 256
LEAST_IN_GROUP = 25
MOST_DEPTH = 10
# A split's χ² must pass this, and twice its degrees of freedom more.
LEAST_EVIDENCE = 20


@dataclass(frozen=True)
class Implied:
    """For each incident (a row) and wait (a column). A single cell may be impossible, such as a
    negative time, and a mean of cells is right on average.

    `downtime` is for one VM. `weight` is 1 / the chance that the outcome was revealed, or 0 if it
    was not. `unknown` is that weight for a reboot that no machine of its kind was spared.
    """

    downtime: Floats
    rebooted: Floats
    weight: Floats
    unknown: Floats


class _Course:
    """How a group's waits ended, at each distinct time (Kaplan and Meier).

    A machine that comes back just as its wait ends is not rebooted.
    """

    def __init__(self, ended: Floats, came_back: np.ndarray) -> None:
        self.times, self.place, endings = np.unique(ended, return_inverse=True, return_counts=True)
        returns = np.bincount(self.place, came_back)
        waiting = endings[::-1].cumsum()[::-1]
        self.reboots = endings - returns
        self.hazard = self.reboots / np.maximum(waiting - returns, 1)
        # The share still down after each time, had none been rebooted.
        self.down = np.cumprod(1 - returns / waiting)
        self.area = np.cumsum(np.diff(self.times, prepend=0) * np.append(1, self.down[:-1]))


def implied_outcomes(
    log: Waits, waits: Sequence[float] | Floats, groups: Sequence[np.ndarray]
) -> Implied:
    """Within each of the `groups` of rows, the logged wait must not depend on the machine."""
    lost, rebooted, weight, unknown = np.zeros((4, len(waits), len(log)))
    for rows in groups:
        ended, came_back = log.ended[rows], log.came_back[rows]
        course = _Course(ended, came_back)
        # Past a sure reboot nothing is known, and machines are taken never to come back.
        hazard = np.where(course.hazard < 1, course.hazard, 0)
        spared = np.append(1, np.cumprod(1 - hazard))
        for column, wait in enumerate(waits):
            before = int(course.times.searchsorted(wait))
            risks = np.minimum(course.place + ~came_back, before)
            hidden, chance = ~came_back & (ended < wait), spared[risks]
            own = np.minimum(ended, wait), ~came_back | (ended > wait)
            for table, seen, expected in zip(
                (lost, rebooted), own, _expected(course, wait), strict=True
            ):
                charge = np.append(0, np.cumsum(expected * hazard / spared[1:]))
                outcome = np.where(hidden, expected[course.place], seen)
                table[column, rows] = outcome / chance - charge[risks]
            weight[column, rows] = ~hidden / chance
            unknown[column, rows] = (hidden & (course.hazard[course.place] == 1)) / chance
    return Implied((lost + rebooted * reboot_costs(log)).T, rebooted.T, weight.T, unknown.T)


def _expected(course: _Course, wait: float) -> tuple[Floats, Floats]:
    """For a machine still down at each time before `wait`: the time that it will have lost by
    then, and the chance that it is still down."""
    last = max(int(course.times.searchsorted(wait, "right")) - 1, 0)
    area = course.area[last] + (wait - course.times[last]) * course.down[last]
    down = np.maximum(course.down, 1e-12)
    return course.times + (area - course.area) / down, course.down[last] / down


def reboot_costs(log: Waits) -> Floats:
    """Where the table has none, that of like machines, by ridge regression."""
    known = ~np.isnan(log.reboot)
    if known.all():
        return log.reboot
    costs = log.reboot[known]
    guess = np.full(len(log), costs.mean())
    if log.context.width:
        features = encode(log.context).astype(float)
        features -= features[known].mean(axis=0)
        seen = features[known]
        gram = seen.T @ seen + np.eye(seen.shape[1])
        guess += features @ np.linalg.solve(gram, seen.T @ costs)
    return np.where(known, log.reboot, guess.clip(costs.min(), costs.max()))


def like_groups(log: Waits) -> tuple[list[np.ndarray], list[str]]:
    """Split the incidents until nothing in the context says who is rebooted early.

    Returns the rows of each group, and the columns that the logged waits depended on.
    """
    groups, steering = [], set()
    todo = [(np.arange(len(log)), 0)]
    while todo:
        rows, depth = todo.pop()
        split = _best_split(log, rows) if depth < MOST_DEPTH else None
        if split is None:
            groups.append(rows)
        else:
            steering.add(split[0])
            todo += [(rows[side], depth + 1) for side in (split[1], ~split[1])]
    return groups, sorted(steering)


def _best_split(log: Waits, rows: np.ndarray) -> tuple[str, np.ndarray] | None:
    """By the log-rank test on reboots, in each span of time."""
    came_back = log.came_back[rows]
    course = _Course(log.ended[rows], came_back)
    variance = course.hazard * (1 - course.hazard)
    if not log.context.width or not variance.any():
        return None
    span = ((course.reboots.cumsum() - course.reboots) * SPANS // course.reboots.sum()).astype(int)
    spans = span == np.unique(span[variance > 0])[:, None]

    def faced(by_time: Floats) -> Floats:
        so_far = np.pad(np.cumsum(spans * by_time, axis=1), [(0, 0), (1, 0)])
        return so_far[:, course.place + ~came_back]

    surplus = (spans[:, course.place] & ~came_back) - faced(course.hazard)
    noise = faced(variance)
    best, found = float(LEAST_EVIDENCE + 2 * len(spans)), None
    for column in log.context[rows]:
        ordered = column.dtype != pl.String
        level = column.rank("dense").fill_null(0).to_numpy().astype(np.int64)
        level = level * LEVELS // max(level.max() + 1, LEVELS) if ordered else level
        sums = np.array([np.bincount(level, v) for v in [np.ones(len(rows)), *surplus, *noise]])
        sums = sums.cumsum(axis=1) if ordered else sums
        size, (excess, share) = sums[0], np.split(sums[1:], 2)
        spread = share * (1 - share / noise.sum(axis=1, keepdims=True))
        # The 1 keeps a single rare reboot from passing for evidence.
        evidence = (excess**2 / (spread + 1)).sum(axis=0)
        evidence *= np.minimum(size, len(rows) - size) >= LEAST_IN_GROUP
        if evidence.max() > best:
            best, at = evidence.max(), evidence.argmax()
            found = column.name, level <= at if ordered else level == at
    return found
