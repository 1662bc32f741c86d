"""This module sets runs of one job side by side, so that its time on every site is known."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from harvest.core.errors import InputError
from harvest.migration.utilisation import Measurements

LEAST_ROWS = 5


def side_by_side(
    measured: Measurements, copies: Sequence[int] | None = None, seed: int = 0
) -> np.ndarray:
    """Return the numbers of runs, with a column for each site and one job to a row.

    A site's nth run of a job goes with the other sites' nth, and rows are in order of time. With
    several `copies` of a site, its clones get its runs of that job at other times.
    """
    sites = len(measured.sites)
    job = measured.runs["job"].to_numpy()
    site = measured.runs["site"].to_numpy()
    by_job_and_site = np.lexsort((site, job))
    # For each job (a row) and site (a column), these say where its runs lie in that order.
    counts = np.bincount(job * sites + site, minlength=(job.max() + 1) * sites).reshape(-1, sites)
    starts = counts.cumsum().reshape(counts.shape) - counts

    # A job that ran everywhere gets as many rows as it has runs on any one site.
    rows_of_job = np.where(counts.all(axis=1), counts.max(axis=1), 0)
    job_of_row = np.repeat(np.arange(len(rows_of_job)), rows_of_job)
    _check_enough(measured, len(job_of_row), counts.sum(axis=0))
    first_row_of_job = rows_of_job.cumsum() - rows_of_job
    nth_of_job = np.arange(len(job_of_row)) - first_row_of_job[job_of_row]

    random = np.random.default_rng(seed)
    columns = []
    for original, its_copies in enumerate(copies or [1] * sites):
        count = counts[job_of_row, original]
        start = starts[job_of_row, original]
        # A site with fewer runs than rows repeats some of them.
        nth_run = nth_of_job * count // rows_of_job[job_of_row]
        columns.append(by_job_and_site[start + nth_run])
        for shift in _shifts(count, its_copies - 1, random):
            columns.append(by_job_and_site[start + (nth_run + shift) % count])
    runs = np.column_stack(columns)
    return np.asarray(runs[np.argsort(runs[:, 0], kind="stable")])


def _shifts(count: np.ndarray, clones: int, random: np.random.Generator) -> list[np.ndarray]:
    """Draw how many runs later than its original each clone is, in each row.

    Each clone draws from its own part of the other runs, so no two are alike.
    """
    if clones == 0:
        return []
    edges = [1 + (count - 1) * part // clones for part in range(clones + 1)]
    return [random.integers(low, np.maximum(high, low + 1)) for low, high in pairwise(edges)]


def _check_enough(measured: Measurements, rows: int, runs_by_site: np.ndarray) -> None:
    if rows < LEAST_ROWS:
        scarcest = measured.sites[runs_by_site.argmin()]
        raise InputError(
            f"{measured.source}: the part to learn from and the part held out each need "
            f"{LEAST_ROWS} runs of jobs that ran on every site, and one has {rows}. "
            f"The site {scarcest!r} has the fewest there, {runs_by_site.min()}. "
            "Run the same jobs on all sites, under more loads."
        )
