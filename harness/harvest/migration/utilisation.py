"""Reads a table of sites' utilisations over time, and of how long jobs took on those sites."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.tables.columns import Column, Role, find_column, likely_headings, require_column
from harvest.tables.dates import holds_dates, read_times
from harvest.tables.durations import read_seconds
from harvest.tables.reader import Source, Table, plain_name, read_table
from harvest.tables.units import TIME, Measure

MOST_SITES = 500
MOST_RESOURCES = 32
# Without patterns, each job's runs on a site are cut into this many stretches of time.
STRETCHES = 20


def _role(name: str, *others: str, measure: Measure | None = None) -> Role:
    return Role(name, (name, *others), measure, preferred=(name,))


SITE = _role("site", "server", "host", "hostname", "machine", "node")
JOB = _role("job", "task", "program", "job_name")
COMPLETION = _role(
    "completion", "completion_time", "duration", "elapsed", "runtime", "latency", measure=TIME
)
START = _role("time", "timestamp", "start", "start_time", "started", measure=TIME)
PATTERN = _role("pattern", "load_pattern", "experiment")
CHECKPOINT = _role("checkpoint")

# Numbers that say nothing of load: a row's or a job's own, and those known only afterwards.
_NO_RESOURCE = re.compile(
    r"(unnamed|index_level)_\d+|index|row|no|(\w+_)?p?id"
    r"|(end|ended|finish|finished|status|exit)(_\w+)?"
)


@dataclass(frozen=True)
class Columns:
    """Which column plays which part, where its name does not say.

    Unless they are named, the `resources` are all other columns of numbers.
    """

    site: str | None = None
    job: str | None = None
    completion: str | None = None
    time: str | None = None
    pattern: str | None = None
    resources: tuple[str, ...] = ()
    decimal: str | None = None


@dataclass(frozen=True)
class Measurements:
    """Samples of the sites' utilisations, and the runs of jobs on those sites.

    Each row of `use` is a sample, which holds from its place in `times` until its site's next.
    `runs` has each run's `job`, `site`, `pattern`, `time` and `completion`, in order of pattern
    and time. Its site's samples go from row `first` to row `latest`, the last before it began.
    """

    source: str
    sites: list[str]
    resources: list[str]
    times: Floats
    use: Floats
    runs: pl.DataFrame

    def split(self, holdout: float) -> tuple["Measurements", "Measurements"]:
        """Return the first patterns, and the last `holdout` of them."""
        if not 0 < holdout < 1:
            raise InputError("--holdout is a share of the table, above 0 and below 1.")
        patterns = self.runs["pattern"].unique().sort()
        if len(patterns) < 2:
            raise InputError(
                f"{self.source} has one load pattern, or one run of each job on a site, so none "
                "can be held out to score on. Add more."
            )
        held = min(max(round(holdout * len(patterns)), 1), len(patterns) - 1)
        is_late = pl.col("pattern") >= patterns[-held]
        early = replace(self, runs=self.runs.filter(~is_late))
        late = replace(self, runs=self.runs.filter(is_late))
        return early, late


class _Found(NamedTuple):
    """The column in each role."""

    site: Column
    job: Column
    completion: Column
    time: Column | None
    pattern: Column | None
    checkpoint: Column | None


def read_measurements(source: Source, columns: Columns | None = None) -> Measurements:
    """Read a table in which a row is a sample of a site, a job that started on it, or both."""
    columns = columns or Columns()
    given = [columns.site, columns.job, columns.completion, columns.time, columns.pattern]
    roles = [SITE, JOB, COMPLETION, START, PATTERN, CHECKPOINT]
    table = read_table(source, likely_headings(roles, given), columns.decimal)
    # A column that the user named for one role is not guessed for another.
    named = {plain_name(name) for name in (*given, *columns.resources) if name}
    found = _Found(
        site=require_column(table, SITE, columns.site, named),
        job=require_column(table, JOB, columns.job, named),
        completion=require_column(table, COMPLETION, columns.completion, named),
        time=find_column(table, START, columns.time, named),
        pattern=find_column(table, PATTERN, columns.pattern, named),
        checkpoint=find_column(table, CHECKPOINT, None, named),
    )
    resources = _resources(table, columns.resources, found)
    rows, sites = _read_rows(table, found)
    use = pl.DataFrame([_utilisation(table, name) for name in resources])

    rows = _in_series(rows, use, timed=found.time is not None)
    opens_series = pl.Series(np.isin(np.arange(len(rows)), rows.filter("opens")["row"]))
    for name in resources:
        problem = "leaves that utilisation unknown, as no earlier row of this site gives it"
        table.require(name, ~opens_series | use[name].is_not_null(), problem)

    samples = rows.filter("is_sample")
    return Measurements(
        source=table.source,
        sites=sites,
        resources=resources,
        times=samples["time"].to_numpy(writable=True),
        use=use[samples["row"]].fill_null(strategy="forward").to_numpy(order="c", writable=True),
        runs=_runs(rows, has_patterns=found.pattern is not None),
    )


def _resources(table: Table, given: Sequence[str], found: _Found) -> list[str]:
    taken = [column.name for column in found if column]
    names = list(dict.fromkeys(table.column(name) for name in given))
    for name in sorted(taken):
        if name in names or taken.count(name) > 1:
            raise InputError(f"{table.source}: {name} cannot have two roles. Name another column.")
    if not names:
        free = [name for name in table.cells.columns if name not in taken]
        names = [name for name in free if _could_be_resource(table, name)]
    if not 0 < len(names) <= MOST_RESOURCES:
        raise InputError(
            f"{table.source} has {len(names)} columns of utilisations, and needs from 1 to "
            f"{MOST_RESOURCES}. Give --resource for each. {table.listing}"
        )
    return sorted(names)


def _could_be_resource(table: Table, name: str) -> bool:
    if _NO_RESOURCE.fullmatch(name):
        return False
    filled = (~table.missing(name)).sum()
    return table.numbers(name).count() > filled / 2


def _utilisation(table: Table, name: str) -> pl.Series:
    numbers = table.numbers(name)
    if numbers.null_count() > table.cells[name].null_count():
        known = numbers.is_not_null() | table.missing(name)
        table.require(name, known, "is not a number. Correct it or leave it empty")
    table.require(name, numbers.fill_null(0) >= 0, "is negative, which a utilisation cannot be")
    return numbers.alias(name)


def _read_rows(table: Table, found: _Found) -> tuple[pl.DataFrame, list[str]]:
    """Return each row's site, job, pattern and times, and the names of the sites."""
    completion = _completions(table, found.completion)
    site = _labels(table, found.site, "site")
    job = _labels(table, found.job, "job", excused=completion.is_null())
    sites = site.unique(maintain_order=True).to_list()
    if not 2 <= len(sites) <= MOST_SITES:
        raise InputError(
            f"{table.source}: a policy chooses among 2 to {MOST_SITES} sites, and "
            f"{found.site.name} names {len(sites)}."
        )
    # Each checkpoint of a job counts as a job of its own.
    work = [job, table.labels(found.checkpoint.name)] if found.checkpoint else [job]
    rows = pl.DataFrame({"site": _numbered(site), "job": _numbered(*work)}).with_columns(
        pattern=_numbered(_labels(table, found.pattern, "pattern")) if found.pattern else 0,
        time=_start_times(table, found.time) if found.time else 0.0,
        completion=completion,
    )
    return rows.cast({"pattern": pl.Int64}).with_row_index("row"), sites


def _completions(table: Table, column: Column) -> pl.Series:
    seconds = read_seconds(table, column)
    if not seconds.count():
        raise InputError(f"{table.source}: {column.name} is empty. Give the jobs' times.")
    table.require(column.name, seconds.fill_null(1) > 0, "is no time for a job to take")
    return seconds


def _start_times(table: Table, column: Column) -> pl.Series:
    seconds = read_times(table, column)
    return seconds - seconds.min() if holds_dates(table, column.name) else seconds


def _labels(
    table: Table, column: Column, what: str, excused: pl.Series | bool = False
) -> pl.Series:
    """Return a column that names something in every row that is not `excused`."""
    labels = table.labels(column.name)
    problem = f"names no {what}. Fill it in or remove the row"
    table.require(column.name, labels.is_not_null() | excused, problem)
    return labels


def _numbered(*labels: pl.Series) -> pl.Series:
    """Number the combinations of these labels from 0, as they first appear."""
    keys = {f"label {place}": column for place, column in enumerate(labels)}
    rows = pl.DataFrame(keys).with_row_index("row")
    first_row = rows.select(pl.col("row").min().over(list(keys))).to_series()
    return first_row.rank("dense").cast(pl.Int64) - 1


def _in_series(rows: pl.DataFrame, use: pl.DataFrame, timed: bool) -> pl.DataFrame:
    """Sort rows into series, one for each site in each pattern, or for each row if not `timed`.

    `opens` marks a series' first row. `first` and `latest` are positions among the samples.
    """
    series = ["pattern", "site"] if timed else ["row"]
    is_sample = use.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    rows = rows.with_columns(is_sample=is_sample)
    # Samples go first, so that a job sees one taken at its own time.
    rows = rows.sort([*series, "time", ~pl.col("is_sample"), "row"])
    rows = rows.with_columns(
        opens=pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in series),
        latest=pl.col("is_sample").cast(pl.Int64).cum_sum() - 1,
    )
    return rows.with_columns(first=pl.when("opens").then("latest").forward_fill())


def _runs(rows: pl.DataFrame, has_patterns: bool) -> pl.DataFrame:
    order = ["pattern", "time", "row"]
    runs = rows.drop_nulls("completion").sort(order)
    if not has_patterns:
        stretch = pl.int_range(pl.len()) * STRETCHES // pl.len()
        runs = runs.with_columns(pattern=stretch.over("job", "site")).sort(order)
    return runs.select("job", "site", "pattern", "time", "completion", "first", "latest")
