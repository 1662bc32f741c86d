"""Tables and plots of load indices and migration policies."""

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
    "learned": "Learned",
    "best_possible": "Best possible",
}
LENGTH_BANDS = 10


def result_tables(
    results: pd.DataFrame, comparisons: pd.DataFrame, notes: list[str]
) -> list[Table]:
    return [
        Table(
            "How often the lower value is the faster of two sites",
            ["Measure", "Right", "95% interval"],
            [
                [row["measure"], f"{row['right']:.1%}", f"{row['low']:.1%} to {row['high']:.1%}"]
                for row in comparisons.to_dict("records")
            ],
        ),
        Table(
            "Speed-up over running each job where it arrives",
            ["Policy", "Speed-up", "95% interval", "Mean time (s)", "Jobs moved"],
            [
                [
                    POLICIES[row["policy"]],
                    f"{row['speed_up']:.2f}",
                    f"{row['low']:.2f} to {row['high']:.2f}",
                    f"{row['mean']:.4g}",
                    f"{row['moved']:.0%}",
                ]
                for row in results.to_dict("records")
            ],
            notes,
        ),
    ]


def contours(axes: "Axes", length: Floats, speed_up: Floats, best: Floats) -> None:
    """The paper's Figure 14: by a job's length, every 5% of the distribution of speed-up."""
    bands = np.array_split(np.argsort(length, kind="stable"), LENGTH_BANDS)
    seconds = [length[band].mean() for band in bands]
    for percent in range(5, 100, 5):
        marked = percent in (5, 50, 95)
        axes.plot(
            [np.percentile(speed_up[band], percent) for band in bands],
            seconds,
            color="#0072B2",
            linewidth=1.6 if marked else 0.5,
            label="Learned, every 5%\n(thick: 5%, 50%, 95%)" if percent == 50 else None,
        )
        if marked:
            limit = [np.percentile(best[band], percent) for band in bands]
            label = "Best possible" if percent == 50 else None
            axes.plot(limit, seconds, "--", color="#D55E00", linewidth=1.2, label=label)
    axes.set(
        xlabel="Speed-up", ylabel="Mean local time to the checkpoint (s)", xlim=(0, 5.5), ylim=0
    )
    axes.grid()
