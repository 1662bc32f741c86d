"""The `small` suite's rows and checks."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from harvest.lab import checks
from harvest.lab.migration import scores, tables
from harvest.lab.migration.results import LiveResult, Result, over_seeds
from harvest.lab.migration.searches import curves, tests_to_reach
from harvest.lab.migration.stored import CELLS, Cell, Learning, Seed, Settings
from harvest.lab.records import Row, as_row, columns, load_record
from harvest.report.findings import Check, Findings, Plot

# Table II's speed-ups, by M and then by I.
PAPER = {
    100: {100: 1.737, 500: 1.499, 1000: 1.509},
    500: {100: 1.502, 500: 1.530, 1000: 1.600},
    2000: {100: 1.240, 500: 1.159, 1000: 1.178},
    5000: {100: 1.252, 500: 1.191, 1000: 1.310},
}
# Thirty minutes, at 0.2 s a test.
PAPER_TESTS = 9000


def judge(settings: Settings, seeds: Sequence[Seed], quick: bool) -> Findings:
    """Score every seed, and set the results beside the paper's."""
    results = {}
    figure_14 = {}
    for cell in CELLS:
        speed_ups = [scores.speed_ups(seed, cell) for seed in seeds]
        results[cell] = _result(cell, speed_ups)
        if cell in tables.FIGURE_14:
            figure_14[cell] = pd.concat(speed_ups)
    figure_14 = {cell: figure_14[cell] for cell in tables.FIGURE_14}
    live = {cell: _live_result(seeds, cell) for cell in sorted(settings.live)}
    right = pd.DataFrame([scores.picks_faster(seed) for seed in seeds])
    searches = curves(pd.concat(pd.read_csv(seed.folder / "searches.csv") for seed in seeds))

    found = _machinery_checks(results, live)
    if not quick:
        found += _delay_checks(results)
        found += _search_checks(searches)
        found += _other_checks(right, live, seeds)
    return Findings(
        "SMALL: load indices and migration policies",
        [_row(cell, result, live.get(cell)) for cell, result in results.items()],
        [
            tables.table_2(results, len(seeds), quick),
            tables.figure_table(figure_14),
            tables.comparator_table(right),
            tables.search_table(searches, settings.compared),
            tables.live_table(live),
        ],
        found,
        _plots(figure_14, searches),
    )


def _result(cell: Cell, speed_ups: Sequence[pd.DataFrame]) -> Result:
    by_seed = pd.DataFrame([cases.mean() for cases in speed_ups])
    return Result(
        paper=PAPER[cell.migration_ms][cell.interval_ms],
        speed_up=over_seeds(by_seed["speed_up"]),
        worst_seed=float(by_seed["speed_up"].min()),
        yardsticks={name: float(by_seed[name].mean()) for name in tables.YARDSTICKS},
    )


def _live_result(seeds: Sequence[Seed], cell: Cell) -> LiveResult:
    jobs_of_seeds = [scores.live_jobs(seed, cell) for seed in seeds]
    by_seed = pd.DataFrame([jobs.mean() for jobs in jobs_of_seeds])
    jobs = pd.concat(jobs_of_seeds)
    return LiveResult(
        live=over_seeds(by_seed["live"]),
        live_gap=over_seeds(by_seed["live"] / by_seed["offline"] - 1),
        live_jobs=len(jobs),
        same_jobs_offline=float(jobs["offline"].mean()),
        live_moved=float(jobs["moved"].mean()),
        offline_moved=float(jobs["moved_offline"].mean()),
    )


def _row(cell: Cell, result: Result, live: LiveResult | None) -> Row:
    row: Row = cell._asdict()
    row["paper"] = result.paper
    row |= columns("speed_up", result.speed_up)
    row["worst_seed"] = result.worst_seed
    row |= result.yardsticks
    if live:
        row |= as_row(live)
    return row


def _plots(figure_14: Mapping[Cell, pd.DataFrame], searches: pd.DataFrame) -> list[Plot]:
    panels = [
        tables.contour_plot(letter, cell, figure_14[cell])
        for letter, cell in zip("abc", figure_14, strict=True)
    ]
    budgets = Plot(
        "small-searches",
        "What each search finds, by the tests that it may make.",
        partial(tables.draw_searches, searches=searches),
    )
    return [*panels, budgets]


def _machinery_checks(
    results: Mapping[Cell, Result], live: Mapping[Cell, LiveResult]
) -> list[Check]:
    worst = min(result.worst_seed for result in results.values())
    least_moved = min(result.live_moved for result in live.values())
    return [
        checks.above("Speed-up is above 1 in every cell, for every seed", worst, 1),
        checks.above("Live, Nginx moves jobs (share)", least_moved, 0),
    ]


def _delay_checks(results: Mapping[Cell, Result]) -> list[Check]:
    # A row for each M, of which the first two are under 2,000 ms, and a column for each I.
    grid = np.reshape([results[cell].speed_up.value for cell in CELLS], (len(PAPER), -1))
    return [
        checks.above(
            "Every cell with M of 2,000 ms or more is below every other",
            grid[:2].min() - grid[2:].max(),
            0,
        ),
        checks.at_most(
            "I matters under a quarter as much as M (ratio of ranges)",
            np.ptp(grid, axis=1).max() / np.ptp(grid, axis=0).min(),
            0.25,
        ),
    ]


def _search_checks(searches: pd.DataFrame) -> list[Check]:
    teacher = searches["teacher"]
    cma = searches["cma"]
    level = 0.99 * cma.max()
    return [
        checks.above(
            f"From {PAPER_TESTS:,} tests up, TEACHER beats point-based learning alone (least lead)",
            (teacher - searches["point"]).loc[PAPER_TESTS:].min(),
            0,
        ),
        checks.at_least(
            f"In half the tests, TEACHER reaches CMA-ES's result after {PAPER_TESTS:,} (lead)",
            teacher[PAPER_TESTS // 2] - cma[PAPER_TESTS],
            0,
        ),
        checks.at_most(
            "TEACHER comes within 1% of CMA-ES's best in half its tests (ratio of tests)",
            tests_to_reach(teacher, level) / tests_to_reach(cma, level),
            0.5,
        ),
    ]


def _other_checks(
    right: pd.DataFrame, live: Mapping[Cell, LiveResult], seeds: Sequence[Seed]
) -> list[Check]:
    seconds = max(load_record(seed.folder / "learning.json", Learning).seconds for seed in seeds)
    averages = right[["load_average", "scaled_load_average"]].max(axis=1)
    return [
        checks.above(
            "The comparator beats either load average, for every seed (least lead)",
            (right["comparator"] - averages).min(),
            0,
        ),
        checks.at_most(
            "Live speed-up is within 10% of offline, on the same jobs",
            max(abs(result.live_gap.value) for result in live.values()),
            0.1,
        ),
        checks.at_most("The indices and all 12 policies are learned in a minute (s)", seconds, 60),
    ]
