"""These are the plots that reports are made of. Each draws on axes that `svg` provides."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter

from harvest.core.arrays import Floats
from harvest.core.intervals import Interval
from harvest.report.findings import Plot

# Okabe and Ito's palette stays distinct under colour blindness.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREY = "#777777"
COLOURS = [BLUE, "#E69F00", "#009E73", VERMILION, "#CC79A7", "#56B4E9", GREY]
SHADING = "#f2f2f2"

FIGURE_INCHES = (8.4, 3.8)
STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "svg.fonttype": "none",
    # With a fixed salt, the same plot is the same file.
    "svg.hashsalt": "harvest",
    "font.family": "sans-serif",
    # A user's label may have dollar signs in it.
    "text.parse_math": False,
}

# A group of bars fills this share of its row, and a bar this share of its place in the group.
GROUP_HEIGHT = 0.8
BAR_HEIGHT = 0.9
TAIL_POINTS = 400
TAIL_TICKS = {1: "100%", 0.1: "10%", 0.01: "1%", 0.001: "0.1%"}
HIT_RATE_POINTS = 40
THOUSAND = 1000


def svg(plot: Plot) -> str:
    """Draw a plot, with a legend beside it if anything in it has a label."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=FIGURE_INCHES, layout="constrained")
        axes = figure.subplots()
        axes.set_prop_cycle(color=COLOURS)
        plot.draw(axes)
        labelled, _ = axes.get_legend_handles_labels()
        if labelled:
            axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1))
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()


def bars(
    axes: Axes,
    names: Sequence[str],
    series: Mapping[str, Sequence[Interval | None]],
    unit: str,
    marks: Mapping[str, Sequence[float | None]] | None = None,
) -> None:
    """Draw a group of bars for each name, with one bar from each series.

    `marks` puts a paper's published figures on the bars of the series that it names.
    """
    height = GROUP_HEIGHT / len(series)
    middle = (len(series) - 1) / 2
    mark_label = "The paper"
    for index, (label, intervals) in enumerate(series.items()):
        places = np.arange(len(names)) + (index - middle) * height
        value, low, high = np.array([_figures(interval) for interval in intervals]).T
        errors = np.maximum([value - low, high - value], 0)
        axes.barh(places, value, BAR_HEIGHT * height, xerr=errors, label=label, error_kw={"lw": 1})
        if marks and label in marks:
            figures = np.array(marks[label], dtype=float)
            axes.plot(figures, places, "kD", markerfacecolor="w", markersize=5, label=mark_label)
            # The legend leaves out a label that begins with an underscore.
            mark_label = "_repeat"
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.set_xlabel(unit)
    axes.grid(axis="x")


def _figures(interval: Interval | None) -> tuple[float, float, float]:
    if interval is None:
        return np.nan, np.nan, np.nan
    return interval.value, interval.low, interval.high


def against_truth(axes: Axes, points: Mapping[str, Floats]) -> None:
    """Plot estimated against measured latency. A series has a (measured, estimated) pair a row."""
    for (label, pairs), marker in zip(points.items(), "ox+", strict=False):
        measured, estimated = pairs.T
        axes.plot(measured, estimated, marker, label=label, alpha=0.8)
    axes.set(xlabel="Measured online (s)", ylabel="Estimated (s)", xscale="log", yscale="log")
    diagonal = axes.get_xlim()
    axes.plot(diagonal, diagonal, color=GREY, linewidth=0.8, zorder=0)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    axes.grid()


def tails(axes: Axes, values: Mapping[str, Floats], unit: str, share: str) -> None:
    """Plot the share of each series that lies above each value. `unit` and `share` name axes."""
    shares = np.geomspace(1, min(TAIL_TICKS), TAIL_POINTS)
    for label, series in values.items():
        axes.plot(np.quantile(series, 1 - shares), shares, label=label)
    axes.set(xlabel=unit, ylabel=share, yscale="log", xlim=0)
    axes.set_yticks(list(TAIL_TICKS), list(TAIL_TICKS.values()))
    axes.grid()


def hit_rates(axes: Axes, rates: Mapping[str, Floats], requests: int, warmup: int) -> None:
    """Plot hit rates over time. A series has a rate for each of equal stretches of `requests`."""
    middles = (np.arange(HIT_RATE_POINTS) + 0.5) * requests / HIT_RATE_POINTS / THOUSAND
    for label, values in rates.items():
        stretches = np.array_split(values, HIT_RATE_POINTS)
        axes.plot(middles, [stretch.mean() for stretch in stretches], label=label)
    axes.axvspan(0, warmup / THOUSAND, color=SHADING, zorder=0, label="Warm-up")
    axes.set(xlabel="Requests (thousands)", ylabel="Hit rate", xlim=(0, requests / THOUSAND))
    axes.yaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(axis="y")
