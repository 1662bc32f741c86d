"""The tables and the four figures of the machine-health suite."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from harvest.bandits.planning import CONSTANT, plan
from harvest.lab.waiting.results import EVALUATION, LEARNING, Errors, Truth
from harvest.report.findings import Plot, Table
from harvest.report.numbers import number

ESTIMATORS = {
    "ips": "IPS",
    "unweighted": "Implied, unweighted",
    "sayer": "Implied, Sayer's weights",
    "implied": "Implied, harvest wait",
}
LEARNERS = {"bandit": "Bandit", "implied": "With implied outcomes"}
SIZES_SHOWN = (500, 3500, 10_000)
# The constants of the paper's Figures 1 and 2.
DELTA = 0.01
ERROR = 0.05
EPSILON = 0.04
POLICIES = 10**6
GREY = "#777777"


def tables(results: Sequence[Errors], truth: Truth, notes: Sequence[str]) -> list[Table]:
    """Return the table of true downtimes, and those of Figures 3 and 4."""
    return [
        _downtime_table(truth),
        _evaluation_table(_of_figure(results, EVALUATION), truth),
        _learning_table(_of_figure(results, LEARNING), truth, notes),
    ]


def _of_figure(results: Sequence[Errors], figure: int) -> list[Errors]:
    return [errors for errors in results if errors.figure == figure]


def _percentages(*shares: float | None) -> list[str]:
    return [number(share, ".1%") for share in shares]


def _downtime_table(truth: Truth) -> Table:
    downtimes = {
        f"Default, {truth.default_wait}": truth.default,
        f"Best fixed wait, {truth.best_wait}": truth.best_fixed,
        "Bandit, from 10,000 points": truth.learned,
        "Full feedback": truth.full_feedback,
    }
    cells = [
        [name, f"{seconds / truth.seconds_in_unit:.1f}", f"{seconds / truth.default - 1:+.1%}"]
        for name, seconds in downtimes.items()
    ]
    return Table(
        f"Downtime of an incident in VM-{truth.unit or 'time'}, on {truth.data_name}",
        ["Policy", "Mean", "Against the default"],
        cells,
        [f"Half of {truth.incidents:,} incidents train, and these are the other half."],
    )


def _evaluation_table(results: Sequence[Errors], truth: Truth) -> Table:
    cells = [
        [
            f"{errors.points:,}",
            ESTIMATORS[errors.method],
            *_percentages(errors.median, errors.paper_median, errors.p95, errors.paper_p95),
            number(errors.bias, "+.2%"),
            *_percentages(errors.coverage, errors.beats_default),
        ]
        for errors in results
        if errors.points in SIZES_SHOWN
    ]
    note = (
        f"{results[0].runs:,} runs, with random waits from {truth.waits[0]} to {truth.waits[-1]}. "
        "Covers and Beats are the shares of runs whose 95% interval holds the truth, and "
        "lies below the default's downtime."
    )
    return Table(
        f"Figure 3. Error in the bandit policy's downtime, on {truth.data_name}",
        ["Points", "Estimator", "Median", "Paper", "p95", "Paper", "Bias", "Covers", "Beats"],
        cells,
        [note],
        wordy=(1,),
    )


def _learning_table(results: Sequence[Errors], truth: Truth, notes: Sequence[str]) -> Table:
    cells = [
        [
            f"{errors.points:,}",
            LEARNERS[errors.method],
            f"{errors.runs:,}",
            *_percentages(errors.median, errors.paper_median, errors.p95),
        ]
        for errors in results
    ]
    origin = "The paper's figures are from Azure's incidents, and ours were not fitted to them."
    return Table(
        f"Figure 4. Downtime above that of full feedback, on {truth.data_name}",
        ["Points", "Learner", "Runs", "Median", "Paper, at most", "p95"],
        cells,
        [origin, *notes],
        wordy=(1,),
    )


def figures(results: Sequence[Errors], truth: Truth) -> list[Plot]:
    """Return the paper's Figures 1 to 4."""
    constants = f"Equation 1, with C = {CONSTANT:g} and δ = {DELTA}"
    data = truth.data_name
    spread = "Points are medians, and bars run from the 5th to the 95th percentile."
    return [
        Plot(
            "figure1-data-needed",
            f"Figure 1. The data needed to evaluate K policies at once to within {ERROR}, "
            f"when ε = {EPSILON}. {constants}.",
            _draw_data_needed,
        ),
        Plot(
            "figure2-accuracy",
            f"Figure 2. The error over a million policies. {constants}.",
            _draw_accuracy,
        ),
        Plot(
            "figure3-evaluation",
            f"Figure 3. Off-policy estimates against full feedback, on {data}. {spread}",
            partial(_draw_evaluation, results=_of_figure(results, EVALUATION), truth=truth),
        ),
        Plot(
            "figure4-learning",
            f"Figure 4. Learning from random waits against full feedback, on {data}. {spread}",
            partial(_draw_learning, results=_of_figure(results, LEARNING), truth=truth),
        ),
    ]


def _draw_data_needed(axes: Axes) -> None:
    counts = np.unique(np.geomspace(1, POLICIES, 60).astype(int)).tolist()
    needed = plan(counts, epsilon=EPSILON, error=ERROR, delta=DELTA)
    axes.plot(counts, needed["off_policy"], label="Contextual bandits")
    axes.plot(counts, needed["ab_test"], label="A/B testing")
    axes.set(xlabel="Policies, K", ylabel="Decisions needed, N", xscale="log", yscale="log")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda value, _: _short(value))
    axes.grid()


def _short(count: float) -> str:
    """Write a count as in 10k or 1M."""
    thousands = int(np.clip(np.log10(count) // 3, 0, 4))
    return f"{count / 1000**thousands:g}{' kMGT'[thousands]}".strip()


def _draw_accuracy(axes: Axes) -> None:
    sizes = np.linspace(50_000, 5_000_000, 100).astype(int).tolist()
    for epsilon in (0.01, 0.02, EPSILON, 0.1):
        plans = [plan([POLICIES], epsilon=epsilon, decisions=n, delta=DELTA) for n in sizes]
        errors = [found["off_policy"].item() for found in plans]
        axes.plot(np.divide(sizes, 1e6), errors, label=f"ε = {epsilon}")
    axes.set(xlabel="Decisions, N (millions)", ylabel="Error", xlim=(0, 5), ylim=(0, 0.15))
    axes.grid()


def _draw_evaluation(axes: Axes, results: Sequence[Errors], truth: Truth) -> None:
    _draw_spreads(axes, results, ESTIMATORS, truth.default / truth.learned - 1)
    for errors in results:
        if bound := errors.paper_p95:
            _mark(axes, [errors.points] * 2, [-bound, bound], "The paper's IPS, at most")
    axes.set(xlabel=f"Test points ({truth.data_name})", ylabel="Estimate against the truth")


def _draw_learning(axes: Axes, results: Sequence[Errors], truth: Truth) -> None:
    _draw_spreads(axes, results, LEARNERS, truth.default / truth.full_feedback - 1)
    best_fixed = truth.best_fixed / truth.full_feedback - 1
    axes.axhline(best_fixed, color=GREY, linestyle=":", label="The best fixed wait")
    paper = {errors.points: errors.paper_median for errors in results if errors.paper_median}
    _mark(axes, list(paper), list(paper.values()), "The paper, at most")
    axes.set(xlabel=f"Training points ({truth.data_name})", ylabel="Downtime above full feedback")


def _draw_spreads(
    axes: Axes, results: Sequence[Errors], labels: Mapping[str, str], default: float
) -> None:
    for place, (method, label) in enumerate(labels.items()):
        own = [errors for errors in results if errors.method == method]
        # Methods stand side by side on the logarithmic axis.
        shift = 1.06 ** (place - (len(labels) - 1) / 2)
        points = [errors.points * shift for errors in own]
        middles = [errors.middle for errors in own]
        below = [errors.middle - errors.low for errors in own]
        above = [errors.high - errors.middle for errors in own]
        axes.errorbar(points, middles, [below, above], fmt="o", ms=4, label=label)
    axes.axhline(default, color=GREY, linestyle="--", label="The default wait")
    axes.axhline(0, color=GREY, linewidth=0.8)
    sizes = sorted({errors.points for errors in results})
    axes.set_xscale("log")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(axis="y")


def _mark(axes: Axes, points: Sequence[float], values: Sequence[float], label: str) -> None:
    axes.plot(points, values, "kD", markerfacecolor="w", markersize=5, label=label)
