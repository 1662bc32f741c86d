"""What a migration policy would have done with jobs whose time on every site is known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from harvest.balancing.policy.format import BalancingPolicy, ServerTerm, Thresholds
from harvest.balancing.policy.interpreter import SITE, migrate
from harvest.balancing.policy.programs import program_for
from harvest.core.arrays import Floats
from harvest.core.compiled import compiled
from harvest.core.errors import InputError
from harvest.migration import load_index
from harvest.migration.policy import LoadIndices
from harvest.migration.utilisation import Measurements

# An index is the logarithm of a slow-down, so none comes near this.
UNLIMITED = 1000.0
FEWEST_ROWS = 5
SCORE = (ServerTerm(weight=1, features=("reported",)),)


@dataclass(frozen=True)
class Delays:
    """In seconds: to move a job (M), between indices (I), and for an index to arrive (P)."""

    migration: float = 0.1
    interval: float = 0.1
    propagation: float = 0.02

    def __post_init__(self) -> None:
        for name, seconds in vars(self).items():
            if not 0 <= seconds < np.inf:
                raise InputError(f"--{name} is a number of seconds, 0 or more.")


class Outcomes(NamedTuple):
    """Of each case. Speed-up is local time over the time taken, which includes any overhead."""

    speed_up: Floats
    seconds: Floats
    moved: Floats


@dataclass(frozen=True)
class Cases:
    """A row is a job at some moment, and a column is a site. A case is a cell: that job, arriving
    at that site, which knows its `own` index and the others' older, `remote` ones."""

    own: Floats
    remote: Floats
    completion: Floats
    migration: float

    def outcomes(self, sites: Floats, cases: np.ndarray | None = None) -> Outcomes:
        """Averaged over the policy's random choice."""
        cases = np.arange(self.own.size) if cases is None else cases
        arrays = self.own, self.remote, self.completion
        return Outcomes(*_outcomes(sites, *arrays, self.migration, cases))

    def by_least(self, measure: Floats) -> Outcomes:
        """If jobs went by another measure of load, which may be one for each site."""
        loads = np.broadcast_to(measure, self.own.shape).copy()
        return replace(self, own=loads, remote=loads).outcomes(least_index(loads.shape[1]))

    def best_possible(self) -> Outcomes:
        away = self.completion.min(axis=1, keepdims=True) + self.migration
        local, seconds = self.completion.ravel(), np.minimum(self.completion, away).ravel()
        return Outcomes(local / seconds, seconds, (seconds < local).astype(float))


def uniform_rule(count: int, margin: float, send_above: float) -> Floats:
    """Every site measures from the least index, and accepts whatever it is sent."""
    return np.tile([1, margin, send_above, UNLIMITED], (count, 1))


def least_index(count: int) -> Floats:
    return uniform_rule(count, 1e-6, 0)


def stay_home(count: int) -> Floats:
    return uniform_rule(count, 0, UNLIMITED)


def at_random(count: int) -> Floats:
    return uniform_rule(count, UNLIMITED, -1)


def is_migration_policy(policy: BalancingPolicy) -> bool:
    return isinstance(policy.rule, Thresholds) and policy.score == SCORE and not policy.explore


def rules_of(policy: BalancingPolicy, sites: Sequence[str]) -> Floats:
    return np.ascontiguousarray(program_for(policy, sites).servers[:, SITE:])


@compiled
def known_at(own: Floats, remote: Floats, case: int, loads: Floats) -> tuple[int, int]:
    """Fills `loads` with the indices that a case's site knows. Returns its row and that site."""
    row, home = case // len(loads), case % len(loads)
    for site in range(len(loads)):
        loads[site] = remote[row, site]
    loads[home] = own[row, home]
    return row, home


@compiled
def time_taken(completion: Floats, migration: float, home: int, site: int) -> float:
    return float(completion[site] + (0.0 if site == home else migration))


@compiled
def _outcomes(
    sites: Floats,
    own: Floats,
    remote: Floats,
    completion: Floats,
    migration: float,
    cases: np.ndarray,
) -> Floats:
    found, loads, chances = np.zeros((3, len(cases))), np.empty(len(sites)), np.empty(len(sites))
    for place in range(len(cases)):
        row, home = known_at(own, remote, cases[place], loads)
        migrate(sites, loads, home, chances)
        for site in range(len(sites)):
            if chances[site]:
                seconds = time_taken(completion[row], migration, home, site)
                found[0, place] += chances[site] * completion[row, home] / seconds
                found[1, place] += chances[site] * seconds
        found[2, place] = 1 - chances[home]
    return found


def side_by_side(
    measured: Measurements, copies: Sequence[int] | None = None, seed: int = 0
) -> np.ndarray:
    """A run of one job on each site, a row. A site's nth run of it goes with the others' nth.

    With several `copies` of a site, its clones get its runs of that job at other times.
    """
    random, count = np.random.default_rng(seed), len(measured.sites)
    job, site = (measured.runs[name].to_numpy() for name in ("job", "site"))
    order = np.lexsort((site, job))
    sizes = np.bincount(job * count + site, minlength=(job.max() + 1) * count).reshape(-1, count)
    starts = (sizes.cumsum() - sizes.ravel()).reshape(sizes.shape)
    rows = np.where(sizes.all(axis=1), sizes.max(axis=1), 0)
    jobs = np.repeat(np.arange(len(rows)), rows)
    nth = np.arange(len(jobs)) - (rows.cumsum() - rows)[jobs]
    columns = []
    for original, number in enumerate(copies or [1] * count):
        size = sizes[jobs, original]
        place = nth * size // rows[jobs]
        # Each clone draws from its own part of the other runs, so no two are alike.
        edges = [1 + (size - 1) * part // max(number - 1, 1) for part in range(number)]
        shifts = [random.integers(low, np.maximum(high, low + 1)) for low, high in pairwise(edges)]
        columns += [order[starts[jobs, original] + (place + by) % size] for by in (0, *shifts)]
    if len(jobs) < FEWEST_ROWS:
        totals = sizes.sum(axis=0)
        raise InputError(
            f"{measured.source}: the part to learn from and the part held out each need "
            f"{FEWEST_ROWS} runs of jobs that ran on every site, and one has {len(jobs)}. "
            f"The site {measured.sites[totals.argmin()]!r} has the fewest there, {totals.min()}. "
            "Run the same jobs on all sites, under more loads."
        )
    runs = np.column_stack(columns)
    return np.asarray(runs[np.argsort(runs[:, 0], kind="stable")])


def cases_for(
    indices: LoadIndices, measured: Measurements, runs: np.ndarray, delays: Delays, seed: int = 0
) -> Cases:
    """As in the paper, a job that starts late on another site counts as an older index."""
    used, places = np.unique(runs, return_inverse=True)
    age = np.random.default_rng(seed).uniform(0, delays.interval, len(measured.runs))[used]
    measured = replace(measured, runs=measured.runs[used])
    own = indices_before(indices, measured, age)
    remote = indices_before(indices, measured, age + delays.propagation + delays.migration)
    completion = measured.runs["completion"].to_numpy()
    return Cases(own[places], remote[places], completion[places], float(delays.migration))


def indices_before(indices: LoadIndices, measured: Measurements, age: Floats) -> Floats:
    """Each run's site's index, `age` seconds before the run began."""
    seen, found = inputs_before(indices, measured, measured.runs, age), np.empty(len(age))
    sites = measured.runs["site"].to_numpy()
    for site, name in enumerate(measured.sites):
        here = np.flatnonzero(sites == site)
        found[here] = load_index.index(indices.sites[name], seen[here])
    return found


def inputs_before(
    indices: LoadIndices, measured: Measurements, runs: pl.DataFrame, age: Floats
) -> Floats:
    rows, start = (
        runs.select("first", "latest").to_numpy(order="c", writable=True),
        runs["time"].to_numpy(),
    )
    # Where samples are far apart, one taken as the job began says more than the one before it.
    before = measured.times[np.maximum(rows[:, 1] - 1, rows[:, 0])]
    nearer = (measured.times[rows[:, 1]] == start) & (start - before > 2 * age)
    at = np.where(nearer, start, start - age)
    smoothed = load_index.filtered(measured.times, measured.use, indices.spans, rows, at)
    return load_index.inputs(*smoothed, np.array(list(indices.resources.values())))


def picks_faster(index: Floats, completion: Floats) -> Floats:
    """For each row, the share of pairs of sites in which the lower index is the faster site.
    A tie counts as half."""
    right, count = np.zeros(len(index)), index.shape[1]
    for site in range(count - 1):
        said, was = (np.sign(of[:, site + 1 :] - of[:, [site]]) for of in (index, completion))
        right += (1 + said * was).sum(axis=1) / 2
    return np.asarray(right / (count * (count - 1) / 2))
