"""Load indices and a migration policy, from a table of utilisations and completion times."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harvest.balancing.policy.format import BalancingPolicy
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.core.intervals import mean_interval
from harvest.migration import replay as migration
from harvest.migration.comparator import learn_indices
from harvest.migration.policy import LoadIndices
from harvest.migration.replay import Delays
from harvest.migration.tuning import FEWEST_TESTS, TESTS, as_policy, learn_rules
from harvest.migration.utilisation import Columns, Measurements, read_measurements
from harvest.policies import load_policy
from harvest.tables.reader import Source

__all__ = ["Columns", "Delays", "Result", "evaluate", "train"]

# More would take memory, and barely narrow an interval.
MOST_RUNS = 200_000


@dataclass(frozen=True)
class Result:
    """`results` has a row for this policy and for each yardstick. `comparisons` says how often the
    index, or one column as it stands, picks the faster of two sites. `low` and `high` are 95%."""

    indices: LoadIndices
    policy: BalancingPolicy
    results: pd.DataFrame
    comparisons: pd.DataFrame
    notes: list[str]

    def summary(self) -> dict[str, Any]:
        return {
            "sites": list(self.indices.sites),
            "resources": list(self.indices.resources),
            "results": self.results.to_dict("records"),
            "comparisons": self.comparisons.to_dict("records"),
            "notes": self.notes,
        }


def train(
    table: Source,
    *,
    delays: Delays | None = None,
    holdout: float = 0.3,
    tests: int = TESTS,
    home: str = "arg_site",
    seed: int = 0,
    columns: Columns | None = None,
) -> Result:
    """Learn from the table's first load patterns, and score on the last `holdout` of them.

    `home` is the Nginx variable that names the site at which a job arrived.
    """
    delays, home = delays or Delays(), home.removeprefix("$").lower()
    if not re.fullmatch("[a-z0-9_]+", home):
        raise InputError(f"--home is an Nginx variable, such as arg_site, and {home!r} is not.")
    if tests < FEWEST_TESTS or seed < 0:
        raise InputError(f"--tests is at least {FEWEST_TESTS}, and --seed at least 0.")
    training, held_out = read_measurements(table, columns).split(holdout)
    runs, held_runs = migration.side_by_side(training), migration.side_by_side(held_out)
    indices = learn_indices(training, seed)
    rules = learn_rules(
        migration.cases_for(indices, training, _sample(runs), delays, seed), tests, seed
    )
    found = _score(indices, as_policy(rules, training.sites, home), held_out, held_runs, delays)
    found.notes.insert(0, f"Learned from the table's first {len(training.runs):,} runs.")
    return found


def evaluate(
    table: Source,
    indices: LoadIndices | str | Path,
    policy: BalancingPolicy | str | Path,
    *,
    delays: Delays | None = None,
    columns: Columns | None = None,
) -> Result:
    """Score what `train` learned on another table, or under other delays."""
    index = load_policy(indices) if isinstance(indices, str | Path) else indices
    rules = load_policy(policy) if isinstance(policy, str | Path) else policy
    if not isinstance(index, LoadIndices):
        raise InputError(f"{indices} holds no load indices. `harvest small train` writes them.")
    if not (isinstance(rules, BalancingPolicy) and migration.is_migration_policy(rules)):
        name = policy if isinstance(policy, str | Path) else "The policy"
        raise InputError(f"{name} is no migration policy. `harvest small train` writes one.")
    columns = columns or Columns()
    measured = read_measurements(table, replace(columns, resources=tuple(index.resources)))
    # As with any label in a table, letter case does not matter.
    known = {name.lower(): name for name in index.sites}
    if strangers := [name for name in measured.sites if name.lower() not in known]:
        raise InputError(
            f"{measured.source} has the site {strangers[0]}, which has no load index. Train again."
        )
    measured = replace(measured, sites=[known[name.lower()] for name in measured.sites])
    return _score(index, rules, measured, migration.side_by_side(measured), delays or Delays())


def _score(
    indices: LoadIndices,
    policy: BalancingPolicy,
    measured: Measurements,
    runs: np.ndarray,
    delays: Delays,
) -> Result:
    left_out, runs = len(measured.runs) - _count(runs), _sample(runs)
    cases, count = migration.cases_for(indices, measured, runs, delays), len(measured.sites)
    outcomes = {
        "local": cases.outcomes(migration.stay_home(count)),
        "random": cases.outcomes(migration.at_random(count)),
        "fastest_site": cases.by_least(cases.completion.mean(axis=0)),
        "least_index": cases.outcomes(migration.least_index(count)),
        "learned": cases.outcomes(migration.rules_of(policy, measured.sites)),
        "best_possible": cases.best_possible(),
    }
    results = [
        {"policy": name}
        | _cells("speed_up", found.speed_up.reshape(-1, count).mean(axis=1))
        | {"mean": float(found.seconds.mean()), "moved": float(found.moved.mean())}
        for name, found in outcomes.items()
    ]
    latest = measured.runs["latest"].to_numpy()[runs]
    measures = [("load index", cases.own)]
    measures += [
        (name, use[latest]) for name, use in zip(measured.resources, measured.use.T, strict=True)
    ]
    comparisons = [
        {"measure": name} | _cells("right", migration.picks_faster(values, cases.completion), 1)
        for name, values in measures
    ]
    notes = [f"Scored on {_count(runs):,} runs, as if each job were the only one being moved."]
    if left_out:
        notes.append(f"Left out {left_out:,} runs of jobs that did not run on every site.")
    return Result(indices, policy, pd.DataFrame(results), pd.DataFrame(comparisons), notes)


def _count(runs: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(runs.ravel())))


def _sample(runs: np.ndarray) -> np.ndarray:
    """Rows at random, still in order of time."""
    rows = np.random.default_rng(0).permutation(len(runs))[: MOST_RUNS // runs.shape[1]]
    return np.asarray(runs[np.sort(rows)])


def _cells(key: str, series: Floats, most: float = np.inf) -> dict[str, float]:
    found = mean_interval(series)
    return {key: found.value, "low": max(found.low, 0.0), "high": min(found.high, most)}
