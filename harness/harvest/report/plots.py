"""The plots that reports are made of."""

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
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#777777"]
STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "harvest",
    "font.family": "sans-serif",
    "text.parse_math": False,
}


def svg(plot: Plot) -> str:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8.4, 3.8), layout="constrained")
        axes = figure.subplots()
        axes.set_prop_cycle(color=COLOURS)
        plot.draw(axes)
        if axes.get_legend_handles_labels()[0]:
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
    """A group of bars for each name. `marks` puts the paper's figures on a series' bars."""
    height, mark_label = 0.8 / len(series), "The paper"
    for index, (label, intervals) in enumerate(series.items()):
        places = np.arange(len(names)) + (index - (len(series) - 1) / 2) * height
        value, low, high = np.array(
            [(i.value, i.low, i.high) if i else [np.nan] * 3 for i in intervals]
        ).T
        errors = np.maximum([value - low, high - value], 0)
        axes.barh(places, value, 0.9 * height, xerr=errors, label=label, error_kw={"lw": 1})
        if marks and label in marks:
            figures = np.array(marks[label], dtype=float)
            axes.plot(figures, places, "kD", markerfacecolor="w", markersize=5, label=mark_label)
            mark_label = "_repeat"
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.set_xlabel(unit)
    axes.grid(axis="x")


def against_truth(axes: Axes, points: Mapping[str, Floats]) -> None:
    """Each series has a (measured, estimated) latency a row."""
    for (label, pairs), marker in zip(points.items(), "ox+", strict=False):
        axes.plot(*pairs.T, marker, label=label, alpha=0.8)
    axes.set(xlabel="Measured online (s)", ylabel="Estimated (s)", xscale="log", yscale="log")
    span = axes.get_xlim()
    axes.plot(span, span, color="#777777", linewidth=0.8, zorder=0)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    axes.grid()


def tails(axes: Axes, values: Mapping[str, Floats], unit: str, share: str) -> None:
    shares = np.geomspace(1, 1e-3, 400)
    for label, series in values.items():
        axes.plot(np.quantile(series, 1 - shares), shares, label=label)
    axes.set(xlabel=unit, ylabel=share, yscale="log", xlim=0)
    axes.set_yticks([1, 0.1, 0.01, 0.001], ["100%", "10%", "1%", "0.1%"])
    axes.grid()


def hit_rates(axes: Axes, rates: Mapping[str, Floats], requests: int, warmup: int) -> None:
    """Each series is a hit rate for each of equal stretches of `requests`."""
    points = 40
    middles = (np.arange(points) + 0.5) * requests / points / 1000
    for label, values in rates.items():
        axes.plot(middles, [part.mean() for part in np.array_split(values, points)], label=label)
    axes.axvspan(0, warmup / 1000, color="#f2f2f2", zorder=0, label="Warm-up")
    axes.set(xlabel="Requests (thousands)", ylabel="Hit rate", xlim=(0, requests / 1000))
    axes.yaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(axis="y")
