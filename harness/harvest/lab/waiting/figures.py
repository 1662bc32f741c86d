"""The tables and the four figures of the machine-health suite."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from harvest.bandits.planning import CONSTANT, plan
from harvest.report.findings import Plot, Table
from harvest.report.numbers import number

Row = dict[str, Any]

ESTIMATORS = {
    "ips": "IPS",
    "unweighted": "Implied, unweighted",
    "sayer": "Implied, Sayer's weights",
    "implied": "Implied, harvest wait",
}
LEARNERS = {"bandit": "Bandit", "implied": "With implied outcomes"}
SIZES_SHOWN = (500, 3500, 10_000)
# The constants of the paper's Figures 1 and 2.
DELTA, ERROR, EPSILON, POLICIES = 0.01, 0.05, 0.04, 10**6


def data_name(truth: Row) -> str:
    return "synthetic incidents" if truth["synthetic"] else "your incidents"


def tables(rows: Sequence[Row], truth: Row, notes: Sequence[str]) -> list[Table]:
    def shares(row: Row, *keys: str) -> list[str]:
        return [number(row.get(key), "+.2%" if key == "bias" else ".1%") for key in keys]

    data, waits = data_name(truth), truth["waits"]
    policies = {
        f"Default, {truth['default_wait']}": truth["default"],
        f"Best fixed wait, {truth['best_wait']}": truth["best_fixed"],
        "Bandit, from 10,000 points": truth["learned"],
        "Full feedback": truth["full_feedback"],
    }
    values = [
        [name, f"{value / truth['seconds_in_unit']:.1f}", f"{value / truth['default'] - 1:+.1%}"]
        for name, value in policies.items()
    ]
    errors = ("median", "paper_median", "p95", "paper_p95", "bias", "coverage", "beats_default")
    evaluation = [
        [f"{row['points']:,}", ESTIMATORS[row["method"]], *shares(row, *errors)]
        for row in rows
        if row["figure"] == 3 and row["points"] in SIZES_SHOWN
    ]
    learning = [
        [
            f"{row['points']:,}",
            LEARNERS[row["method"]],
            f"{row['runs']:,}",
            *shares(row, "median", "paper_median", "p95"),
        ]
        for row in rows
        if row["figure"] == 4
    ]
    origin = "The paper's figures are from Azure's incidents, and ours were not fitted to them."
    return [
        Table(
            f"Downtime of an incident in VM-{truth['unit'] or 'time'}, on {data}",
            ["Policy", "Mean", "Against the default"],
            values,
            [f"Half of {truth['incidents']:,} incidents train, and these are the other half."],
        ),
        Table(
            f"Figure 3. Error in the bandit policy's downtime, on {data}",
            ["Points", "Estimator", "Median", "Paper", "p95", "Paper", "Bias", "Covers", "Beats"],
            evaluation,
            [
                f"{rows[0]['runs']:,} runs, with random waits from {waits[0]} to {waits[-1]}. "
                "Covers and Beats are the shares of runs whose 95% interval holds the truth, and "
                "lies below the default's downtime."
            ],
            wordy=(1,),
        ),
        Table(
            f"Figure 4. Downtime above that of full feedback, on {data}",
            ["Points", "Learner", "Runs", "Median", "Paper, at most", "p95"],
            learning,
            [origin, *notes],
            wordy=(1,),
        ),
    ]


def figures(rows: Sequence[Row], truth: Row) -> list[Plot]:
    constants, data = f"Equation 1, with C = {CONSTANT:g} and δ = {DELTA}", data_name(truth)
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
            partial(_draw_evaluation, rows=[r for r in rows if r["figure"] == 3], truth=truth),
        ),
        Plot(
            "figure4-learning",
            f"Figure 4. Learning from random waits against full feedback, on {data}. {spread}",
            partial(_draw_learning, rows=[r for r in rows if r["figure"] == 4], truth=truth),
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


def _draw_evaluation(axes: Axes, rows: Sequence[Row], truth: Row) -> None:
    _draw_spreads(axes, rows, ESTIMATORS, truth["default"] / truth["learned"] - 1)
    for row in rows:
        if "paper_p95" in row:
            bound = row["paper_p95"]
            _mark(axes, [row["points"]] * 2, [-bound, bound], "The paper's IPS, at most")
    axes.set(xlabel=f"Test points ({data_name(truth)})", ylabel="Estimate against the truth")


def _draw_learning(axes: Axes, rows: Sequence[Row], truth: Row) -> None:
    _draw_spreads(axes, rows, LEARNERS, truth["default"] / truth["full_feedback"] - 1)
    best = truth["best_fixed"] / truth["full_feedback"] - 1
    axes.axhline(best, color="#777777", linestyle=":", label="The best fixed wait")
    papers = [(row["points"], row["paper_median"]) for row in rows if "paper_median" in row]
    _mark(axes, [size for size, _ in papers], [gap for _, gap in papers], "The paper, at most")
    axes.set(xlabel=f"Training points ({data_name(truth)})", ylabel="Downtime above full feedback")


def _draw_spreads(axes: Axes, rows: Sequence[Row], names: dict[str, str], default: float) -> None:
    for place, (method, label) in enumerate(names.items()):
        own = [row for row in rows if row["method"] == method]
        points, low, middle, high = (
            np.array([row[key] for row in own]) for key in ("points", "low", "middle", "high")
        )
        beside = points * 1.06 ** (place - (len(names) - 1) / 2)
        axes.errorbar(beside, middle, [middle - low, high - middle], fmt="o", ms=4, label=label)
    axes.axhline(default, color="#777777", linestyle="--", label="The default wait")
    axes.axhline(0, color="#777777", linewidth=0.8)
    sizes = sorted({row["points"] for row in rows})
    axes.set_xscale("log")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(axis="y")


def _mark(axes: Axes, points: Sequence[float], values: Sequence[float], label: str) -> None:
    axes.plot(points, values, "kD", markerfacecolor="w", markersize=5, label=label)
