"""Servers report their utilisation, and the reports arrive late."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from matplotlib.axes import Axes

from harvest.balancing.policy.format import BalancingPolicy, BestOfTwo, ServerTerm
from harvest.core.policy_file import Lowest
from harvest.lab import checks
from harvest.lab.balancing.deployments import Deployment, measure
from harvest.lab.balancing.scenario import RequestClass, Scenario, Server
from harvest.lab.balancing.truth import Online
from harvest.lab.records import as_row, plus_minus
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.report.findings import Check, Findings, Plot, Table

SCENARIO = Scenario(
    servers=(Server(work=0.12, workers=2),) * 6,
    requests=(RequestClass(name="items", spread=0.5),),
    rate=65,
    seconds=75,
)
QUICK = SCENARIO.model_copy(update={"seconds": 4})
DELAYS = (0, 0.03, 0.1, 0.3, 1)
RULES = {"lowest": "Least utilised", "best_of_two": "Less utilised of two"}
# The policies that need no reports, and the style of each one's line in the plot.
BASELINES = {"least_conn": "--", "random": ":"}


@dataclass(frozen=True)
class Result:
    """A policy's latency with reports that are `delay` seconds late, or with none."""

    policy: str
    delay: float | None
    online: Online


# Each rule's results, from the freshest reports to the stalest.
Curves = Mapping[str, Sequence[Result]]


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    """Deploy each rule at each delay, and the baselines, on the same requests."""
    scenario = QUICK if options.quick else SCENARIO
    deployments = {name: Deployment(scenario, name, options.seed) for name in BASELINES}
    for rule in (Lowest(), BestOfTwo()):
        policy = BalancingPolicy(score=(ServerTerm(weight=1, features=("reported",)),), rule=rule)
        for delay in DELAYS:
            reporting = scenario.model_copy(update={"report_delay": delay})
            deployments[f"{rule.kind}-{delay}"] = Deployment(reporting, policy, options.seed)
    measure(testbed, folder / "online", deployments, "Staleness")


def analyse(folder: Path, quick: bool) -> Findings:
    """Set latency against the reports' delay."""
    online = folder / "online"
    baselines = {name: Result(name, None, Online.read(online / name)) for name in BASELINES}
    curves = {
        rule: [Result(rule, delay, Online.read(online / f"{rule}-{delay}")) for delay in DELAYS]
        for rule in RULES
    }
    results = list(baselines.values())
    for curve in curves.values():
        results += curve
    plot = Plot(
        "staleness",
        "With old reports, every request goes to the server that looked idle.",
        partial(_draw, baselines=baselines, curves=curves),
    )
    return Findings(
        "What stale reports of load cost",
        [as_row(result) for result in results],
        [_table(baselines, curves, quick)],
        _checks(baselines, curves, quick),
        [plot],
    )


def _checks(baselines: Mapping[str, Result], curves: Curves, quick: bool) -> list[Check]:
    fresh = curves["lowest"][0].online.mean.value
    stale = curves["lowest"][-1].online.mean.value
    slower = checks.above(
        "The stalest reports are slower than fresh ones (ratio)", stale / fresh, 1
    )
    if quick:
        return [slower]
    least_conn = baselines["least_conn"].online.mean.value
    stale_of_two = curves["best_of_two"][-1].online.mean.value
    return [
        slower,
        checks.at_most("Fresh reports are within 5% of least_conn", fresh / least_conn, 1.05),
        checks.at_most("The better of two suffers less from the stalest", stale_of_two / stale, 1),
    ]


def _table(baselines: Mapping[str, Result], curves: Curves, quick: bool) -> Table:
    header = ["Delay"]
    cells = [[f"{delay:g} s"] for delay in DELAYS]
    for rule, curve in curves.items():
        header += [RULES[rule], "p99"]
        for row, result in zip(cells, curve, strict=True):
            row += [plus_minus(result.online.mean), plus_minus(result.online.p99)]
    without = [f"{name} {plus_minus(result.online.mean)}" for name, result in baselines.items()]
    work = SCENARIO.servers[0].work
    note = f"A request takes {work:g} s of work. With no reports: {', '.join(without)}."
    return Table("Mean latency in seconds", header, cells, [note, *checks.quick_notes(quick)])


def _draw(axes: Axes, baselines: Mapping[str, Result], curves: Curves) -> None:
    places = range(len(DELAYS))
    for rule, curve in curves.items():
        means = [result.online.mean.value for result in curve]
        errors = [result.online.mean.high - result.online.mean.value for result in curve]
        axes.errorbar(places, means, errors, marker="o", label=RULES[rule])
    for name, style in BASELINES.items():
        mean = baselines[name].online.mean.value
        axes.axhline(mean, color="#777777", linestyle=style, label=name)
    axes.set_xticks(places, [f"{delay:g}" for delay in DELAYS])
    axes.set(xlabel="Delay of reports (s)", ylabel="Mean latency (s)", ylim=0)
    axes.grid(axis="y")


SUITE = LiveSuite(run=run, analyse=analyse)
