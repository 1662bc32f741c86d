"""The `small` suite's rows and checks."""

import json
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from harvest.lab import checks
from harvest.lab.migration import scores, tables
from harvest.lab.migration.searches import curves, tests_to_reach
from harvest.lab.migration.stored import CELLS, Cell, Seed, Settings
from harvest.lab.migration.tables import FIGURE_14, Row, over_seeds
from harvest.report.findings import Check, Findings, Plot

PAPER = {
    100: {100: 1.737, 500: 1.499, 1000: 1.509},
    500: {100: 1.502, 500: 1.530, 1000: 1.600},
    2000: {100: 1.240, 500: 1.159, 1000: 1.178},
    5000: {100: 1.252, 500: 1.191, 1000: 1.310},
}
# Thirty minutes, at 0.2 s a test.
PAPER_TESTS = 9000


def judge(settings: Settings, seeds: Sequence[Seed], quick: bool) -> Findings:
    rows, figure = list[Row](), {}
    for cell in CELLS:
        found = [scores.speed_ups(seed, cell) for seed in seeds]
        rows.append(_row(cell, pd.DataFrame([one.mean() for one in found])))
        if cell in FIGURE_14:
            figure[cell] = pd.concat(found)
    for cell in settings.live:
        rows[CELLS.index(cell)] |= _live_cells([scores.live_jobs(seed, cell) for seed in seeds])
    live = [row for row in rows if "live" in row]
    right = pd.DataFrame([scores.picks_faster(seed) for seed in seeds])
    searches = curves(pd.concat(pd.read_csv(seed.folder / "searches.csv") for seed in seeds))
    seconds = max(
        json.loads((seed.folder / "learning.json").read_text())["seconds"] for seed in seeds
    )
    found_checks = [
        checks.above(
            "Speed-up is above 1 in every cell, for every seed",
            min(row["worst_seed"] for row in rows),
            1,
        ),
        checks.above("Live, Nginx moves jobs (share)", min(row["live_moved"] for row in live), 0),
    ]
    if not quick:
        found_checks += [
            *_delay_checks(rows),
            *_search_checks(searches),
            *_other_checks(right, live, seconds),
        ]
    return Findings(
        "SMALL: load indices and migration policies",
        rows,
        [
            tables.table_2(rows, len(seeds), quick),
            tables.figure_table({cell: figure[cell] for cell in FIGURE_14}),
            tables.comparator_table(right),
            tables.search_table(searches, settings.compared),
            tables.live_table(live),
        ],
        found_checks,
        [
            *(
                tables.contour_plot(letter, cell, figure[cell])
                for letter, cell in zip("abc", FIGURE_14, strict=True)
            ),
            Plot(
                "small-searches",
                "What each search finds, by the tests that it may make.",
                partial(tables.draw_searches, searches=searches),
            ),
        ],
    )


def _row(cell: Cell, means: pd.DataFrame) -> Row:
    return (
        {"migration_ms": cell[0], "interval_ms": cell[1], "paper": PAPER[cell[0]][cell[1]]}
        | over_seeds("speed_up", means["speed_up"])
        | {"worst_seed": float(means["speed_up"].min())}
        | {key: float(means[key].mean()) for key in tables.YARDSTICKS}
    )


def _live_cells(seeds: list[pd.DataFrame]) -> Row:
    jobs, means = pd.concat(seeds), pd.DataFrame([jobs.mean() for jobs in seeds])
    return (
        over_seeds("live", means["live"])
        | over_seeds("live_gap", means["live"] / means["offline"] - 1)
        | {"live_jobs": len(jobs), "same_jobs_offline": float(jobs["offline"].mean())}
        | {
            "live_moved": float(jobs["moved"].mean()),
            "offline_moved": float(jobs["moved_offline"].mean()),
        }
    )


def _delay_checks(rows: list[Row]) -> list[Check]:
    grid = pd.DataFrame(rows).pivot_table("speed_up", "migration_ms", "interval_ms").to_numpy()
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
    teacher, cma = searches["teacher"], searches["cma"]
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


def _other_checks(right: pd.DataFrame, live: list[Row], seconds: float) -> list[Check]:
    averages = right[["load_average", "scaled_load_average"]].max(axis=1)
    return [
        checks.above(
            "The comparator beats either load average, for every seed (least lead)",
            (right["comparator"] - averages).min(),
            0,
        ),
        checks.at_most(
            "Live speed-up is within 10% of offline, on the same jobs",
            max(abs(row["live_gap"]) for row in live),
            0.1,
        ),
        checks.at_most("The indices and all 12 policies are learned in a minute (s)", seconds, 60),
    ]
