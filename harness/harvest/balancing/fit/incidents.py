"""What happened to a server whatever the policy: changes of speed, pauses and outages."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from harvest.balancing.log.faults import KINDS
from harvest.balancing.log.upstreams import UpstreamLog
from harvest.balancing.sim.engine import STOPPED
from harvest.core.arrays import Floats
from harvest.core.compiled import compiled

# A change of speed must be this large, this sure and this lasting.
LEAST_CHANGE = 0.15
LEAST_EVIDENCE = 28.0
LEAST_REQUESTS = 40
MOST_CHANGES = 20
# A change is judged by the load that this many of its first requests met.
ONSET = 7


def no_windows() -> Floats:
    return np.zeros((0, 2))


@dataclass(frozen=True)
class Incidents:
    """`speeds[i]` holds from `since[i]`. `pauses` and `outages` have a (start, end) a row.

    `complete` means that they come from a schedule, and no others are to be looked for.
    """

    since: Floats = field(default_factory=lambda: np.zeros(1))
    speeds: Floats = field(default_factory=lambda: np.ones(1))
    pauses: Floats = field(default_factory=no_windows)
    outages: Floats = field(default_factory=no_windows)
    outage_speed: float = STOPPED
    complete: bool = False

    @cached_property
    def is_steady(self) -> bool:
        return bool((self._steps[1] == 1).all())

    def speed_at(self, times: Floats) -> Floats:
        return self.speeds[np.maximum(self.since.searchsorted(times, "right") - 1, 0)]

    def own_clock(self, times: Floats) -> Floats:
        """Seconds of work at usual speed that the server could have done by each time."""
        knots, speeds = self._steps
        if len(knots) == 1:
            return np.asarray(times * speeds[0])
        done = np.append(0, np.cumsum(np.diff(knots) * speeds[:-1]))
        step = np.maximum(knots.searchsorted(times, "right") - 1, 0)
        return np.asarray(done[step] + (times - knots[step]) * speeds[step])

    def changes(self, server: int) -> Floats:
        knots, speeds = self._steps
        return np.column_stack(
            [
                knots,
                np.full(len(knots), server),
                np.where(within(knots, self.outages), self.outage_speed, speeds),
            ]
        )

    @cached_property
    def without_outages(self) -> Floats:
        """The changes of server 0, had it never been out."""
        return replace(self, outages=no_windows()).changes(0)

    @cached_property
    def _steps(self) -> tuple[Floats, Floats]:
        knots = np.unique(np.concatenate([self.since, self.pauses.ravel(), self.outages.ravel()]))
        return knots, self.speed_at(knots) * ~within(knots, self.pauses)


def within(times: Floats, windows: Floats) -> np.ndarray:
    if not len(windows):
        return np.zeros(len(times), bool)
    opened, closed = (np.sort(edge).searchsorted(times, "right") for edge in windows.T)
    return np.asarray(opened > closed)


@compiled
def _change_points(values: Floats) -> np.ndarray:
    """Binary segmentation that also tries a stretch in the middle, to find passing changes."""
    total = np.append(0.0, np.cumsum(values))
    noise = max(np.mean((values[1:] - values[:-1]) ** 2) / 2, 1e-6)
    cuts, todo = [0], [(0, len(values))]
    while todo and len(cuts) <= MOST_CHANGES:
        low, high = todo.pop(0)
        size, best, best_from, best_to = high - low, LEAST_EVIDENCE, -1, -1
        length = LEAST_REQUESTS
        while length <= size - LEAST_REQUESTS:
            for first in range(low, high - length + 1, max(length // 16, 1)):
                inside = total[first + length] - total[first]
                gap = inside / length - (total[high] - total[low] - inside) / (size - length)
                evidence = gap * gap * length * (size - length) / size / noise
                if evidence > best and abs(gap) > LEAST_CHANGE:
                    best, best_from, best_to = evidence, first, first + length
            length += max(length // 12, 1)
        if best_from < 0:
            continue
        edges = [low]
        for edge in (best_from, best_to):
            if low + LEAST_REQUESTS <= edge <= high - LEAST_REQUESTS:
                edges.append(edge)
        edges.append(high)
        for place in range(1, len(edges) - 1):
            edges[place] = _best_cut(total, edges[place - 1], edges[place + 1])
            cuts.append(edges[place])
        for place in range(len(edges) - 1 if len(edges) > 2 else 0):
            todo.append((edges[place], edges[place + 1]))
    return np.sort(np.array(cuts))


@compiled
def _best_cut(total: Floats, low: int, high: int) -> int:
    cut = np.arange(low + LEAST_REQUESTS, high - LEAST_REQUESTS + 1)
    gap = (total[cut] - total[low]) / (cut - low) - (total[high] - total[cut]) / (high - cut)
    return int(cut[np.argmax(gap * gap * (cut - low) * (high - cut))])


def calm_load(load: np.ndarray, latency: Floats) -> float:
    """About the most load under which the server still answers as usual.

    What begins under more is the load's doing, and another policy would not meet it.
    """
    usual = latency <= 3 * np.quantile(latency, 0.1)
    return float(np.quantile(load[usual], 0.99)) + 1


def find_speeds(began: Floats, relative_work: Floats, crowded: np.ndarray) -> tuple[Floats, Floats]:
    """When the speed changed and to what, from work as a share of its class's mean.

    A change among `crowded` requests counts only if it is a return to an earlier speed.
    """
    if len(began) < 2 * LEAST_REQUESTS:
        return np.zeros(1), np.ones(1)
    # Roots tame heavy tails, and unlike logarithms they take a work of 0.
    roots = np.sqrt(np.maximum(relative_work, 0))
    cuts = _change_points(2 * roots / roots.mean())
    if len(cuts) == 1:
        return np.zeros(1), np.ones(1)
    lengths = np.diff(cuts, append=len(roots))
    levels = np.maximum(np.add.reduceat(roots, cuts) / lengths, 0.05) ** 2
    kept = [0]
    for spell in range(1, len(cuts)):
        like = np.abs(np.log(levels[kept] / levels[spell])) < LEAST_CHANGE
        own = slice(cuts[spell], cuts[spell] + lengths[spell])
        calm = crowded[own][:ONSET].mean() < 0.5
        if calm and crowded[own].mean() > 0.5:
            # The few requests that met no crowd must show the change too.
            shown = np.abs(roots[own][~crowded[own]].mean() - np.sqrt(levels[[spell, kept[-1]]]))
            calm = shown[0] < shown[1]
        if not like[-1] and (calm or like.any()):
            kept.append(spell)
    usual = levels[kept][lengths[kept].argmax()]
    return np.append(0, np.sort(began)[cuts[kept[1:]]]), usual / levels[kept]


def find_pauses(start: Floats, end: Floats, most_load: float) -> Floats:
    """Gaps between responses in which several open requests all went unusually long unanswered."""
    ends, durations = np.sort(end), np.sort(end - start)
    gaps = np.diff(ends)
    usual_gap, threshold = np.median(gaps) / np.log(2), np.log(len(end)) + 8

    def surprise(age: Floats) -> Floats:
        return -np.log(1 - durations.searchsorted(age) / (len(durations) + 1))

    pauses = []
    for gap in np.flatnonzero(gaps > 5 * usual_gap)[:5000]:
        opened, closed = ends[gap], ends[gap + 1]
        recent = slice(start.searchsorted(closed - durations[-1]), start.searchsorted(closed))
        held = start[recent][end[recent] >= closed]
        began_calm = (held <= opened).sum() <= most_load
        if (
            began_calm
            and len(held) >= 2
            and (surprise(closed - held) - surprise(opened - held)).sum() > threshold
        ):
            # Some of the gap would have passed in any case.
            slack = min(durations[len(durations) // 2] / len(held), (closed - opened) / 4)
            pauses.append((max(opened, held.min()) + slack / 2, closed - slack / 2))
    return np.array([pause for pause in pauses if pause[1] > pause[0]]).reshape(-1, 2)


def find_outages(start: Floats, end: Floats, failed: np.ndarray, crowded: np.ndarray) -> Floats:
    """Runs of failures too long for chance, from half-way since the last success to the next.

    A run that begins among `crowded` attempts is a server shedding load.
    """
    edges = np.diff(failed.astype(int), prepend=0, append=0)
    firsts, pasts = np.flatnonzero(edges > 0), np.flatnonzero(edges < 0)
    chance = len(firsts) / (len(firsts) + (~failed).sum() + 1)
    long = (len(firsts) * chance ** (pasts - firsts - 1) < 0.02) & (pasts - firsts > 1)
    long &= ~crowded[firsts]
    before = np.append(start[:1], start)[firsts[long]]
    after = np.append(start, start[-1:])[pasts[long]]
    return np.column_stack(
        [
            (before + start[firsts[long]]) / 2,
            (np.maximum(end[pasts[long] - 1], after) + start[pasts[long] - 1]) / 2 + 1e-3,
        ]
    )


def scheduled(faults: pl.DataFrame, log: UpstreamLog) -> list[Incidents]:
    """Each server's incidents, from a schedule that every replica followed."""
    replicas = log.decisions["replica"].unique().to_frame()
    table = faults.join(replicas, how="cross").with_columns(pl.col("start", "end") * 1000)
    windows = np.column_stack([log.clock(table, edge) / 1000 for edge in ("start", "end")])
    found = []
    for name in log.servers:
        stop, pause, slow = ((table["server"] == name) & (table["kind"] == kind) for kind in KINDS)
        since = np.unique(np.append(0, windows[slow]))
        speeds = np.ones(len(since))
        for (start, end), factor in zip(windows[slow], table["factor"].filter(slow), strict=True):
            speeds[(start <= since) & (since < end)] /= factor
        found.append(Incidents(since, speeds, windows[pause], windows[stop], complete=True))
    return found
