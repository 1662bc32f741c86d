"""Scores one seed of the `small` suite, on its held-out load patterns."""

import numpy as np
import pandas as pd
import polars as pl

from harvest.core.arrays import Floats
from harvest.core.errors import RunError
from harvest.lab.migration.site_workload import CHECKPOINTS
from harvest.lab.migration.sites import completions
from harvest.lab.migration.stored import ORIGINALS, SERVERS, Cell, Seed
from harvest.migration import scoring
from harvest.migration.load_index import filtered
from harvest.migration.rules import least_index, rules_of
from harvest.migration.utilisation import Measurements

LOAD_AVERAGE_SECONDS = 60


def speed_ups(seed: Seed, cell: Cell) -> pd.DataFrame:
    """Return each case's speed-up under each policy, and the mean local `length` of its job."""
    runs = seed.runs(seed.held_out)
    cases = seed.cases(seed.held_out, cell, runs)
    length = seed.held_out.runs.select(pl.col("completion").mean().over("job")).to_series()
    outcomes = {
        "speed_up": cases.outcomes(rules_of(seed.policy(cell), SERVERS)),
        "best_possible": cases.best_possible(),
        "least_index": cases.outcomes(least_index(len(SERVERS))),
        "least_load_average": cases.by_least(load_average(seed)[runs]),
        "fastest_site": cases.by_least(cases.completion.mean(axis=0)),
    }
    found = {name: outcome.speed_up for name, outcome in outcomes.items()}
    return pd.DataFrame(found | {"length": length.to_numpy()[runs].ravel()})


def load_average(seed: Seed) -> Floats:
    """Return Unix's figure as each run began: the jobs at the CPU or disk, over a minute."""
    part = seed.held_out
    queued = part.use[:, [part.resources.index(name) for name in ("cpu", "disk")]]
    rows = part.runs.select("first", "latest").to_numpy(order="c", writable=True)
    starts = part.runs["time"].to_numpy()
    smoothed = filtered(part.times, queued, [LOAD_AVERAGE_SECONDS], rows, starts).once
    return np.asarray(smoothed.sum(axis=(1, 2)))


def picks_faster(seed: Seed) -> dict[str, float]:
    """Return how often each measure of load picks the faster of two of the 13 sites.

    A site's usual slowness is known from the training patterns.
    """
    runs = seed.runs(seed.held_out)
    cases = seed.cases(seed.held_out, Cell(migration_ms=0, interval_ms=0), runs)
    average = load_average(seed)
    usual = seed.training.runs.group_by("site").agg(pl.col("completion").mean()).sort("site")
    slowness = usual["completion"].to_numpy()[seed.held_out.runs["site"].to_numpy()]
    measures = {
        "comparator": cases.own,
        "load_average": average[runs],
        "scaled_load_average": ((1 + average) * slowness)[runs],
        "site_alone": slowness[runs],
    }
    return {
        name: float(scoring.picks_faster(values, cases.completion).mean())
        for name, values in measures.items()
    }


def live_jobs(seed: Seed, cell: Cell) -> pd.DataFrame:
    """Return each live job's speed-up, and what the table says of it under the same patterns."""
    folder = seed.live(cell)
    jobs = pd.read_csv(folder / "jobs.csv")
    logged = completions(folder, seed.workload.compression)
    if len(logged) != len(jobs):
        raise RunError(f"{len(jobs) - len(logged)} jobs failed. See {folder}.")
    patterns = np.loadtxt(folder / "patterns.csv", int, delimiter=",", ndmin=2)
    cases = seed.cases(seed.held_out, cell, _matching_runs(seed.held_out, jobs, patterns))
    home = jobs["home"].to_numpy()
    arrivals = np.arange(len(jobs)) * len(SERVERS) + home
    offline = cases.outcomes(rules_of(seed.policy(cell), SERVERS), arrivals)
    seconds_at_home = cases.completion.ravel()[arrivals]
    return pd.DataFrame(
        {
            "live": seconds_at_home / logged["seconds"].to_numpy(),
            "offline": offline.speed_up,
            "moved": logged["place"].to_numpy() % len(SERVERS) != home,
            "moved_offline": offline.moved,
        }
    )


def _matching_runs(part: Measurements, jobs: pd.DataFrame, patterns: np.ndarray) -> np.ndarray:
    """Find, for each live job and each site of its cluster, the timed run of that job there."""
    # A trial's checkpoints are neighbours in the table, so the first is found from the last.
    trials = part.runs.select("pattern", "site", "time").rows()
    first_run = {trial: run - CHECKPOINTS + 1 for run, trial in enumerate(trials)}
    sites = [part.sites.index(name) for name in ORIGINALS]
    runs = []
    for job in jobs.to_dict("records"):
        places = zip(patterns[job["cluster"]], sites, strict=True)
        firsts = [first_run[pattern, site, job["time"]] for pattern, site in places]
        runs.append(np.array(firsts) + job["checkpoint"] - 1)
    return np.array(runs)
