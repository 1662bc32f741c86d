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

LOAD_AVERAGE_SECONDS = 60


def speed_ups(seed: Seed, cell: Cell) -> pd.DataFrame:
    """For each case, the mean local `length` of its job, and its speed-up under each policy."""
    runs = seed.runs(seed.held_out)
    cases, average = seed.cases(seed.held_out, cell, runs), load_average(seed)[runs]
    length = seed.held_out.runs.select(pl.col("completion").mean().over("job")).to_series()
    outcomes = {
        "speed_up": cases.outcomes(rules_of(seed.policy(cell), SERVERS)),
        "best_possible": cases.best_possible(),
        "least_index": cases.outcomes(least_index(len(SERVERS))),
        "least_load_average": cases.by_least(average),
        "fastest_site": cases.by_least(cases.completion.mean(axis=0)),
    }
    found = {name: outcome.speed_up for name, outcome in outcomes.items()}
    return pd.DataFrame(found | {"length": length.to_numpy()[runs].ravel()})


def load_average(seed: Seed) -> Floats:
    """As Unix has it: the jobs at the CPU or the disk, over the last minute, as each run began."""
    part = seed.held_out
    queued = part.use[:, [part.resources.index(name) for name in ("cpu", "disk")]]
    rows = part.runs.select("first", "latest").to_numpy(order="c", writable=True)
    smoothed = filtered(
        part.times, queued, [LOAD_AVERAGE_SECONDS], rows, part.runs["time"].to_numpy()
    )[1]
    return np.asarray(smoothed.sum(axis=(1, 2)))


def picks_faster(seed: Seed) -> dict[str, float]:
    """Over pairs of the 13 sites. A site's usual slowness is known from the training patterns."""
    runs = seed.runs(seed.held_out)
    cases, average = seed.cases(seed.held_out, (0, 0), runs), load_average(seed)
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
    """Each live job's speed-up, and what the table said of that job under the same patterns."""
    folder, part, count = seed.live(cell), seed.held_out, len(SERVERS)
    jobs, logged = pd.read_csv(folder / "jobs.csv"), completions(folder, seed.workload.compression)
    if len(logged) != len(jobs):
        raise RunError(f"{len(jobs) - len(logged)} jobs failed. See {folder}.")
    # A trial's checkpoints are neighbours in the table.
    trials = {
        key: run - CHECKPOINTS + 1
        for run, key in enumerate(part.runs.select("pattern", "site", "time").rows())
    }
    patterns = np.loadtxt(folder / "patterns.csv", int, delimiter=",", ndmin=2)
    sites = [part.sites.index(name) for name in ORIGINALS]
    runs = np.array(
        [
            [
                trials[*key, job["time"]] + job["checkpoint"] - 1
                for key in zip(patterns[job["cluster"]], sites, strict=True)
            ]
            for job in jobs.to_dict("records")
        ]
    )
    cases, home = seed.cases(part, cell, runs), jobs["home"].to_numpy()
    arrivals = np.arange(len(jobs)) * count + home
    rules = rules_of(seed.policy(cell), SERVERS)
    return pd.DataFrame(
        {
            "live": cases.completion.ravel()[arrivals] / logged["seconds"].to_numpy(),
            "offline": cases.outcomes(rules, arrivals).speed_up,
            "moved": logged["place"].to_numpy() % count != home,
            "moved_offline": cases.outcomes(rules, arrivals).moved,
        }
    )
