"""The `small` suite's tables and plots, beside the paper's figures."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import stdtrit

from harvest.core.intervals import Interval
from harvest.lab import checks
from harvest.lab.migration.searches import LABELS
from harvest.lab.migration.stored import Cell
from harvest.migration.report import contours
from harvest.report.findings import Plot, Table, with_interval

Row = dict[str, Any]

YARDSTICKS = {
    "best_possible": "Best possible",
    "least_index": "Least index",
    "least_load_average": "Least load average",
    "fastest_site": "Fastest site",
}
FIGURE_14 = {
    (100, 100): "best for jobs of medium length",
    (5000, 100): "high speed-ups are less likely",
    (100, 1000): "a little less likely than the first",
}
HIGH_SPEED_UP = 3
MEASURES = {
    "comparator": "Comparator",
    "load_average": "Load average",
    "scaled_load_average": "Load average, scaled by the site's usual slowness",
    "site_alone": "The site's usual slowness alone",
}


def over_seeds(key: str, values: "pd.Series[float]") -> Row:
    mean, count = float(values.mean()), len(values)
    half = float(stdtrit(count - 1, 0.975) * values.std() / np.sqrt(count))
    return checks.cells(key, Interval(mean, mean - half, mean + half))


def table_2(rows: list[Row], seeds: int, quick: bool) -> Table:
    others = ("paper", *YARDSTICKS)
    return Table(
        "Table II. Mean speed-up over local execution, on 13 sites",
        ["M (ms)", "I (ms)", "Learned", "Paper", *YARDSTICKS.values()],
        [
            [*_names(row), with_interval(row, "speed_up"), *(f"{row[key]:.3f}" for key in others)]
            for row in rows
        ],
        [
            f"On held-out load patterns. ± is a 95% interval over {seeds} seeds, each with its own "
            "patterns and jobs. The paper's machines are gone, so compare trends and not levels.",
            *[checks.QUICK] * quick,
        ],
        wordy=(),
    )


def _names(row: Row) -> list[str]:
    return [f"{row['migration_ms']:,}", f"{row['interval_ms']:,}"]


def figure_table(figure: dict[Cell, pd.DataFrame]) -> Table:
    rows = []
    for cell, cases in figure.items():
        high = (
            (cases[["speed_up", "best_possible"]] >= HIGH_SPEED_UP)
            .groupby(pd.qcut(cases["length"], 3), observed=True)
            .mean()
        )
        shares = [f"{learned:.1%} ({best:.1%})" for learned, best in high.to_numpy()]
        rows.append([f"{cell[0]:,}", f"{cell[1]:,}", *shares, FIGURE_14[cell]])
    return Table(
        f"Figure 14. Jobs sped up {HIGH_SPEED_UP} times or more, by length (and the best possible)",
        ["M (ms)", "I (ms)", "Short", "Medium", "Long", "The paper"],
        rows,
        wordy=(5,),
    )


def contour_plot(letter: str, cell: Cell, cases: pd.DataFrame) -> Plot:
    length, speed_up, best = cases[["length", "speed_up", "best_possible"]].to_numpy().T
    return Plot(
        f"small-figure-14{letter}",
        f"Figure 14{letter}: M = {cell[0]:,} ms, I = {cell[1]:,} ms. The paper: {FIGURE_14[cell]}.",
        partial(contours, length=length, speed_up=speed_up, best=best),
    )


def comparator_table(right: pd.DataFrame) -> Table:
    return Table(
        "How often each measure picks the faster of two sites (%)",
        ["Measure", "Right"],
        [
            [label, with_interval(over_seeds(key, right[key]), key, 100, 1)]
            for key, label in MEASURES.items()
        ],
    )


def search_table(searches: pd.DataFrame, cells: Sequence[Cell]) -> Table:
    return Table(
        "Held-out speed-up, by the tests that a search may make",
        ["Tests", *LABELS.values()],
        [
            [f"{tests:,}", *(f"{value:.3f}" for value in values)]
            for tests, *values in searches.itertuples()
        ],
        [
            "From random rules, averaged over seeds and over (M, I) of "
            f"{' and '.join(map(str, cells))}. "
            "At M = I = 100 the paper has 1.73 for TEACHER and 1.37 for point-based learning alone."
        ],
        wordy=(),
    )


def draw_searches(axes: Axes, searches: pd.DataFrame) -> None:
    for name, label in LABELS.items():
        axes.plot(searches.index, searches[name], "o-", label=label, markersize=4)
    axes.set(xlabel="Tests", ylabel="Held-out speed-up", xscale="log")
    axes.set_xticks(searches.index, [f"{tests:,}" for tests in searches.index])
    axes.minorticks_off()
    axes.grid()


def live_table(live: list[Row]) -> Table:
    return Table(
        "Live, behind Nginx",
        ["M (ms)", "I (ms)", "Jobs", "Live", "Offline, same jobs", "Gap (%)", "Moved (offline)"],
        [
            [
                *_names(row),
                f"{row['live_jobs']:,}",
                with_interval(row, "live"),
                f"{row['same_jobs_offline']:.3f}",
                with_interval(row, "live_gap", 100, 1),
                f"{row['live_moved']:.0%} ({row['offline_moved']:.0%})",
            ]
            for row in live
        ],
        wordy=(),
    )
