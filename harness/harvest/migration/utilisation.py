"""A table of sites' utilisations over time, and of how long jobs took on those sites."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.tables.durations import SECONDS, holds_dates, read_dates, read_durations, split_unit
from harvest.tables.reader import Source, Table, plain_name, read_table

MOST_SITES = 500
MOST_RESOURCES = 32
# Without patterns, each job's runs on a site are cut into this many stretches of time.
STRETCHES = 20
NAMES = {
    "site": ("site", "server", "host", "hostname", "machine", "node"),
    "job": ("job", "task", "program", "job_name"),
    "completion": ("completion", "completion_time", "duration", "elapsed", "runtime", "latency"),
    "time": ("time", "timestamp", "start", "start_time", "started"),
    "pattern": ("pattern", "load_pattern", "experiment"),
    "checkpoint": ("checkpoint",),
}
# Numbers that say nothing of load: a row's or a job's own, and those known only afterwards.
NO_RESOURCE = re.compile(
    r"(unnamed|index_level)_\d+|index|row|no|(\w+_)?p?id"
    r"|(end|ended|finish|finished|status|exit)(_\w+)?"
)


@dataclass(frozen=True)
class Columns:
    """Where the usual names will not do. `resources` are otherwise all other columns of numbers."""

    site: str | None = None
    job: str | None = None
    completion: str | None = None
    time: str | None = None
    pattern: str | None = None
    resources: tuple[str, ...] = ()
    decimal: str | None = None


@dataclass(frozen=True)
class Measurements:
    """Each row of `use` holds from its place in `times` until its site's next sample.

    `runs` has each job's `job`, `site`, `pattern`, `time` and `completion`, in order of pattern
    and time. Its site's samples go from row `first` to row `latest`, the last before it began.
    """

    source: str
    sites: list[str]
    resources: list[str]
    times: Floats
    use: Floats
    runs: pl.DataFrame

    def split(self, holdout: float) -> tuple["Measurements", "Measurements"]:
        """The first patterns, and the last `holdout` of them."""
        if not 0 < holdout < 1:
            raise InputError("--holdout is a share of the table, above 0 and below 1.")
        patterns = self.runs["pattern"].unique().sort()
        if len(patterns) < 2:
            raise InputError(
                f"{self.source} has one load pattern, or one run of each job on a site, so none "
                "can be held out to score on. Add more."
            )
        held = min(max(round(holdout * len(patterns)), 1), len(patterns) - 1)
        late = pl.col("pattern") >= patterns[-held]
        first, last = (replace(self, runs=self.runs.filter(part)) for part in (~late, late))
        return first, last


def read_measurements(source: Source, columns: Columns | None = None) -> Measurements:
    """A row is a sample of a site's utilisations, a job that started on it, or both."""
    columns = columns or Columns()
    given = [getattr(columns, role, None) for role in NAMES]
    expected = [*(name for names in NAMES.values() for name in names), *filter(None, given)]
    table = read_table(source, expected, columns.decimal)
    named = {plain_name(name) for name in (*given, *columns.resources) if name}
    found = {role: _find(table, role, name, named) for role, name in zip(NAMES, given, strict=True)}
    roles = {role: name for role, name in found.items() if name}
    resources = _resources(table, columns.resources, list(roles.values()))
    rows, sites = _rows(table, roles)
    use = table.cells.select(_utilisation(table, name) for name in resources)

    # Samples go first, so that a job sees one taken at its own time.
    series = ["pattern", "site"] if "time" in roles else ["row"]
    rows = rows.with_columns(
        sample=use.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    )
    rows = rows.sort([*series, "time", ~pl.col("sample"), "row"])
    rows = rows.with_columns(
        opens=pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in series),
        latest=pl.col("sample").cast(pl.Int64).cum_sum() - 1,
    ).with_columns(first=pl.when("opens").then("latest").forward_fill())
    opening = pl.Series(np.isin(np.arange(len(rows)), rows.filter("opens")["row"]))
    for name in resources:
        problem = "leaves that utilisation unknown, as no earlier row of this site gives it"
        table.require(name, ~opening | use[name].is_not_null(), problem)

    samples = rows.filter("sample")
    runs = rows.filter(pl.col("completion").is_not_null()).sort("pattern", "time", "row")
    if "pattern" not in roles:
        place = pl.int_range(pl.len()) * STRETCHES // pl.len()
        runs = runs.with_columns(pattern=place.over("job", "site")).sort("pattern", "time", "row")
    return Measurements(
        table.source,
        sites,
        resources,
        samples["time"].to_numpy(writable=True),
        use[samples["row"]].fill_null(strategy="forward").to_numpy(order="c", writable=True),
        runs.select("job", "site", "pattern", "time", "completion", "first", "latest"),
    )


def _find(table: Table, role: str, given: str | None, named: set[str]) -> str | None:
    free = [name for name in table.cells.columns if name not in named]
    usual = [name for name in free if split_unit(name)[0] in NAMES[role]]
    if given is None and role in usual:
        return role
    name = table.find(role, given, usual) if given or usual else None
    if name is None and role in ("site", "job", "completion"):
        raise InputError(
            f"{table.source} has no column for the {role}. Give --{role}. {table.listing}"
        )
    return name


def _resources(table: Table, given: tuple[str, ...], taken: list[str]) -> list[str]:
    names = list(dict.fromkeys(str(table.find("resource", name)) for name in given))
    if clash := set(names) & set(taken) or {name for name in taken if taken.count(name) > 1}:
        raise InputError(
            f"{table.source}: {min(clash)} cannot have two roles. Name another column."
        )
    names = names or [
        name
        for name in table.cells.columns
        if name not in taken and not NO_RESOURCE.fullmatch(name) and _mostly_numbers(table, name)
    ]
    if not 0 < len(names) <= MOST_RESOURCES:
        raise InputError(
            f"{table.source} has {len(names)} columns of utilisations, and needs from 1 to "
            f"{MOST_RESOURCES}. Give --resource for each. {table.listing}"
        )
    return sorted(names)


def _mostly_numbers(table: Table, name: str) -> bool:
    return table.numbers(name).count() > (~table.missing(name)).sum() / 2


def _utilisation(table: Table, name: str) -> pl.Series:
    numbers = table.numbers(name)
    if numbers.null_count() > table.cells[name].null_count():
        known = numbers.is_not_null() | table.missing(name)
        table.require(name, known, "is not a number. Correct it or leave it empty")
    table.require(name, numbers.fill_null(0) >= 0, "is negative, which a utilisation cannot be")
    return numbers.alias(name)


def _rows(table: Table, roles: dict[str, str]) -> tuple[pl.DataFrame, list[str]]:
    """Jobs, sites and patterns are numbered as they first appear."""
    completion = _seconds(table, roles["completion"])
    ran = completion.is_not_null()
    if not ran.any():
        raise InputError(f"{table.source}: {roles['completion']} is empty. Give the jobs' times.")
    table.require(roles["completion"], completion.fill_null(1) > 0, "is no time for a job to take")
    labels = {
        role: table.labels(roles[role]) for role in roles if role not in ("time", "completion")
    }
    for role in labels.keys() - {"checkpoint"}:
        known = labels[role].is_not_null() | (~ran if role == "job" else False)
        table.require(roles[role], known, f"names no {role}. Fill it in or remove the row")
    sites = labels["site"].unique(maintain_order=True).to_list()
    if not 2 <= len(sites) <= MOST_SITES:
        raise InputError(
            f"{table.source}: a policy chooses among 2 to {MOST_SITES} sites, and "
            f"{roles['site']} names {len(sites)}."
        )
    rows = pl.DataFrame(labels).with_row_index("row")

    def numbered(*keys: str) -> pl.Expr:
        if keys[0] not in labels:
            return pl.lit(0, pl.Int64)
        first_row = pl.col("row").min().over([key for key in keys if key in labels])
        return first_row.rank("dense").cast(pl.Int64) - 1

    rows = rows.select(
        "row",
        site=numbered("site"),
        job=numbered("job", "checkpoint"),
        pattern=numbered("pattern"),
        time=_moments(table, roles["time"]) if "time" in roles else pl.lit(0.0),
        completion=completion,
    )
    return rows, sites


def _seconds(table: Table, name: str) -> pl.Series:
    read = read_durations(table, name)
    return pl.Series(read.values * SECONDS[read.unit or "s"], nan_to_null=True)


def _moments(table: Table, name: str) -> pl.Series:
    """Seconds. Whether the day or the month comes first matters only if it moves a row."""
    if not holds_dates(table, name):
        seconds = _seconds(table, name)
        if not split_unit(name)[1] and _another_unit(seconds):
            raise InputError(
                f"{table.source}: {name} looks like milliseconds, or a spreadsheet's days. Add its "
                f"unit, as in {name}_s or {name}_ms, or write dates as 2026-01-31 14:05:00."
            )
    else:
        dates = [read_dates(table.cells[name], day_first) for day_first in (False, True)]
        readings = [pl.from_pandas((d - d.min()).dt.total_seconds()) for d in dates]
        seconds, other = sorted(readings, key=pl.Series.null_count)
        if not other.has_nulls() and not seconds.equals(other):
            raise InputError(
                f"{table.source}: {name} could have the day or the month first. "
                "Write dates as 2026-01-31 14:05:00."
            )
    problem = "is not a time. Write it in seconds, or as 2026-01-31 14:05:00"
    table.require(name, seconds.is_not_null(), problem)
    return seconds


def _another_unit(numbers: pl.Series) -> bool:
    """Whether they count milliseconds since 1970, or days since 1900."""
    times = numbers.drop_nulls().unique().sort().to_numpy()
    if len(times) < 2:
        return False
    days = times[0] > 36_000 and times[-1] < 60_000 and np.median(np.diff(times)) < 1
    return bool(days or times[0] > 1e11)
