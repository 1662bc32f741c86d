"""This module lays out the scores of load indices and migration policies."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from harvest.core.arrays import Floats
from harvest.report.findings import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

POLICIES = {
    "local": "Never move",
    "random": "Random site",
    "fastest_site": "Always the fastest site",
    "least_index": "Least index",
    "running": "The earlier policy",
    "learned": "Learned",
    "best_possible": "Best possible",
}
LENGTH_BANDS = 10
PERCENTILES = range(5, 100, 5)
THICK_PERCENTILES = (5, 50, 95)
MOST_SPEED_UP = 5.5


def result_tables(
    results: pd.DataFrame, comparisons: pd.DataFrame, notes: list[str]
) -> list[Table]:
    """Lay out how well the index ranks sites, and then how each policy does."""
    return [_measures_table(comparisons), _policies_table(results, notes)]


def _measures_table(comparisons: pd.DataFrame) -> Table:
    rows = [
        [row["measure"], f"{row['right']:.1%}", f"{row['low']:.1%} to {row['high']:.1%}"]
        for row in comparisons.to_dict("records")
    ]
    title = "How often the lower value is the faster of two sites"
    return Table(title, ["Measure", "Right", "95% interval"], rows)


def _policies_table(results: pd.DataFrame, notes: list[str]) -> Table:
    rows = [
        [
            POLICIES[row["policy"]],
            f"{row['speed_up']:.2f}",
            f"{row['low']:.2f} to {row['high']:.2f}",
            f"{row['mean']:.4g}",
            f"{row['moved']:.0%}",
        ]
        for row in results.to_dict("records")
    ]
    header = ["Policy", "Speed-up", "95% interval", "Mean time (s)", "Jobs moved"]
    return Table("Speed-up over running each job where it arrives", header, rows, notes)


def contours(axes: "Axes", length: Floats, speed_up: Floats, best: Floats) -> None:
    """Draw the paper's Figure 14: every 5% of the distribution of speed-up, by a job's length."""
    # The tables above are printed without loading matplotlib.
    from harvest.report.plots import BLUE, VERMILION

    bands = np.array_split(np.argsort(length, kind="stable"), LENGTH_BANDS)
    seconds = [length[band].mean() for band in bands]
    for percent in PERCENTILES:
        is_thick = percent in THICK_PERCENTILES
        is_labelled = percent == 50
        learned = [np.percentile(speed_up[band], percent) for band in bands]
        label = "Learned, every 5%\n(thick: 5%, 50%, 95%)" if is_labelled else None
        axes.plot(learned, seconds, color=BLUE, linewidth=1.6 if is_thick else 0.5, label=label)
        if is_thick:
            limit = [np.percentile(best[band], percent) for band in bands]
            label = "Best possible" if is_labelled else None
            axes.plot(limit, seconds, "--", color=VERMILION, linewidth=1.2, label=label)
    axes.set(xlabel="Speed-up", xlim=(0, MOST_SPEED_UP))
    axes.set(ylabel="Mean local time to the checkpoint (s)", ylim=0)
    axes.grid()
