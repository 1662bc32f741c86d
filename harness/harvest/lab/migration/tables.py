"""The `small` suite's tables and plots, beside the paper's figures."""

from collections.abc import Mapping, Sequence
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from harvest.lab import checks
from harvest.lab.migration.results import LiveResult, Result, over_seeds
from harvest.lab.migration.searches import LABELS
from harvest.lab.migration.stored import Cell
from harvest.lab.records import plus_minus
from harvest.migration.report import contours
from harvest.report.findings import Plot, Table

YARDSTICKS = {
    "best_possible": "Best possible",
    "least_index": "Least index",
    "least_load_average": "Least load average",
    "fastest_site": "Fastest site",
}
FIGURE_14 = {
    Cell(100, 100): "best for jobs of medium length",
    Cell(5000, 100): "high speed-ups are less likely",
    Cell(100, 1000): "a little less likely than the first",
}
HIGH_SPEED_UP = 3
MEASURES = {
    "comparator": "Comparator",
    "load_average": "Load average",
    "scaled_load_average": "Load average, scaled by the site's usual slowness",
    "site_alone": "The site's usual slowness alone",
}


def table_2(results: Mapping[Cell, Result], seeds: int, quick: bool) -> Table:
    """Return the paper's Table II, with simpler policies as yardsticks."""
    cells = []
    for cell, result in results.items():
        figures = [result.paper, *(result.yardsticks[name] for name in YARDSTICKS)]
        texts = [f"{figure:.3f}" for figure in figures]
        cells.append([*_headings(cell), plus_minus(result.speed_up), *texts])
    note = (
        f"On held-out load patterns. ± is a 95% interval over {seeds} seeds, each with its own "
        "patterns and jobs. The paper's machines are gone, so compare trends and not levels."
    )
    return Table(
        "Table II. Mean speed-up over local execution, on 13 sites",
        ["M (ms)", "I (ms)", "Learned", "Paper", *YARDSTICKS.values()],
        cells,
        [note, *checks.quick_notes(quick)],
        wordy=(),
    )


def _headings(cell: Cell) -> list[str]:
    return [f"{cell.migration_ms:,}", f"{cell.interval_ms:,}"]


def figure_table(speed_ups: Mapping[Cell, pd.DataFrame]) -> Table:
    """Return what the paper's Figure 14 shows, in figures."""
    cells = []
    for cell, cases in speed_ups.items():
        is_high = cases[["speed_up", "best_possible"]] >= HIGH_SPEED_UP
        by_length = is_high.groupby(pd.qcut(cases["length"], 3), observed=True).mean()
        shares = [f"{learned:.1%} ({best:.1%})" for learned, best in by_length.to_numpy()]
        cells.append([*_headings(cell), *shares, FIGURE_14[cell]])
    return Table(
        f"Figure 14. Jobs sped up {HIGH_SPEED_UP} times or more, by length (and the best possible)",
        ["M (ms)", "I (ms)", "Short", "Medium", "Long", "The paper"],
        cells,
        wordy=(5,),
    )


def contour_plot(letter: str, cell: Cell, cases: pd.DataFrame) -> Plot:
    """Return one panel of Figure 14."""
    migration, interval = _headings(cell)
    draw = partial(
        contours,
        length=cases["length"].to_numpy(),
        speed_up=cases["speed_up"].to_numpy(),
        best=cases["best_possible"].to_numpy(),
    )
    return Plot(
        f"small-figure-14{letter}",
        f"Figure 14{letter}: M = {migration} ms, I = {interval} ms. The paper: {FIGURE_14[cell]}.",
        draw,
    )


def comparator_table(right: pd.DataFrame) -> Table:
    """Return the table of `right`, which has a row for a seed and a column for a measure."""
    cells = [
        [label, plus_minus(over_seeds(right[name]), scale=100, digits=1)]
        for name, label in MEASURES.items()
    ]
    title = "How often each measure picks the faster of two sites (%)"
    return Table(title, ["Measure", "Right"], cells)


def search_table(searches: pd.DataFrame, compared: Sequence[Cell]) -> Table:
    """Return the table of what each search found on each budget."""
    cells = [
        [f"{tests:,}", *(f"{value:.3f}" for value in values)]
        for tests, *values in searches.itertuples()
    ]
    where = " and ".join(f"({cell.migration_ms}, {cell.interval_ms})" for cell in compared)
    note = (
        f"From random rules, averaged over seeds and over (M, I) of {where}. "
        "At M = I = 100 the paper has 1.73 for TEACHER and 1.37 for point-based learning alone."
    )
    title = "Held-out speed-up, by the tests that a search may make"
    return Table(title, ["Tests", *LABELS.values()], cells, [note], wordy=())


def draw_searches(axes: Axes, searches: pd.DataFrame) -> None:
    """Draw each search's speed-up against its budget."""
    for name, label in LABELS.items():
        axes.plot(searches.index, searches[name], "o-", label=label, markersize=4)
    axes.set(xlabel="Tests", ylabel="Held-out speed-up", xscale="log")
    axes.set_xticks(searches.index, [f"{tests:,}" for tests in searches.index])
    axes.minorticks_off()
    axes.grid()


def live_table(live: Mapping[Cell, LiveResult]) -> Table:
    """Return the table of the live runs, beside the offline figures for the same jobs."""
    cells = [
        [
            *_headings(cell),
            f"{result.live_jobs:,}",
            plus_minus(result.live),
            f"{result.same_jobs_offline:.3f}",
            plus_minus(result.live_gap, scale=100, digits=1),
            f"{result.live_moved:.0%} ({result.offline_moved:.0%})",
        ]
        for cell, result in live.items()
    ]
    header = [
        "M (ms)",
        "I (ms)",
        "Jobs",
        "Live",
        "Offline, same jobs",
        "Gap (%)",
        "Moved (offline)",
    ]
    return Table("Live, behind Nginx", header, cells, wordy=())
