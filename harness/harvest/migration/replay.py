"""This module says what a migration policy would do with jobs whose time on every site is known."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from harvest.balancing.policy.rules import migrate
from harvest.core.arrays import Floats
from harvest.core.compiled import compiled
from harvest.core.errors import InputError
from harvest.migration.load_index import indices_before
from harvest.migration.policy import LoadIndices
from harvest.migration.rules import least_index
from harvest.migration.utilisation import Measurements


@dataclass(frozen=True)
class Delays:
    """These are the seconds that it takes to move a job and to hear of a site's load.

    `migration` is what a move adds, `interval` is the time between a site's reports, and
    `propagation` is the time for one to arrive. The paper calls them M, I and P.
    """

    migration: float = 0.1
    interval: float = 0.1
    propagation: float = 0.02

    def __post_init__(self) -> None:
        for name, seconds in vars(self).items():
            if not 0 <= seconds < np.inf:
                raise InputError(f"--{name} is a number of seconds, 0 or more.")


class Outcomes(NamedTuple):
    """These say how each case went, averaged over the policy's random choice.

    `seconds` includes any move. `speed_up` is the time at home over that, and `moved` is the chance
    that the job ran elsewhere.
    """

    speed_up: Floats
    seconds: Floats
    moved: Floats


@dataclass(frozen=True)
class Cases:
    """A case is a job that arrives at one site, its home, at some moment.

    Each array has a row for a job and a moment, and a column for a site, so cases are numbered as
    its cells. A home knows its `own` index, and the other sites' older, `remote` ones.
    """

    own: Floats
    remote: Floats
    completion: Floats
    migration: float

    @property
    def sites(self) -> int:
        """This is the number of sites."""
        return int(self.own.shape[1])

    def outcomes(self, rules: Floats, cases: np.ndarray | None = None) -> Outcomes:
        """Replay the cases with these numbers, or all of them, under some rules."""
        if cases is None:
            cases = np.arange(self.own.size)
        return Outcomes(
            *_replay(rules, self.own, self.remote, self.completion, self.migration, cases)
        )

    def by_least(self, measure: Floats) -> Outcomes:
        """Send each job where another measure of load is least. It may be one value a site."""
        loads = np.broadcast_to(measure, self.own.shape).copy()
        return replace(self, own=loads, remote=loads).outcomes(least_index(self.sites))

    def best_possible(self) -> Outcomes:
        """Send each job where it ends soonest, which no policy could know."""
        fastest_away = self.completion.min(axis=1, keepdims=True) + self.migration
        seconds = np.minimum(self.completion, fastest_away).ravel()
        at_home = self.completion.ravel()
        return Outcomes(at_home / seconds, seconds, (seconds < at_home).astype(float))


def cases_for(
    indices: LoadIndices, measured: Measurements, runs: np.ndarray, delays: Delays, seed: int = 0
) -> Cases:
    """Make the cases for `runs` that are side by side, with indices as old as the delays make them.

    As in the paper, a job that starts late on another site counts as an older index.
    """
    used, places = np.unique(runs, return_inverse=True)
    age = np.random.default_rng(seed).uniform(0, delays.interval, len(measured.runs))[used]
    measured = replace(measured, runs=measured.runs[used])
    own = indices_before(indices, measured, age)
    remote = indices_before(indices, measured, age + delays.propagation + delays.migration)
    completion = measured.runs["completion"].to_numpy()
    return Cases(own[places], remote[places], completion[places], float(delays.migration))


@compiled
def fill_known_loads(own: Floats, remote: Floats, row: int, home: int, loads: Floats) -> None:
    """Fill `loads` with every site's index, as a case's home knows them."""
    for site in range(len(loads)):
        loads[site] = remote[row, site]
    loads[home] = own[row, home]


@compiled
def time_taken(completion: Floats, migration: float, home: int, site: int) -> float:
    """Return how long a job that arrives at `home` takes if it runs on `site`."""
    if site == home:
        return float(completion[site])
    return float(completion[site] + migration)


@compiled
def _replay(
    rules: Floats,
    own: Floats,
    remote: Floats,
    completion: Floats,
    migration: float,
    cases: np.ndarray,
) -> tuple[Floats, Floats, Floats]:
    sites = len(rules)
    speed_up = np.zeros(len(cases))
    seconds = np.zeros(len(cases))
    moved = np.empty(len(cases))
    loads = np.empty(sites)
    chances = np.empty(sites)
    for place in range(len(cases)):
        row, home = divmod(cases[place], sites)
        fill_known_loads(own, remote, row, home, loads)
        migrate(rules, loads, home, chances)
        for site in range(sites):
            if chances[site] > 0:
                taken = time_taken(completion[row], migration, home, site)
                speed_up[place] += chances[site] * completion[row, home] / taken
                seconds[place] += chances[site] * taken
        moved[place] = 1 - chances[home]
    return speed_up, seconds, moved
