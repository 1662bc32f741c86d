"""Servers report their utilisation, and the reports arrive late."""

from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from harvest.balancing.policy.format import BalancingPolicy, BestOfTwo, ServerTerm
from harvest.core.policy_file import Lowest
from harvest.lab import checks
from harvest.lab.balancing import truth
from harvest.lab.balancing.deployments import Deployment, measure
from harvest.lab.balancing.scenario import RequestClass, Scenario, Server
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.report.findings import Findings, Plot, Table, with_interval

SCENARIO = Scenario(
    servers=(Server(work=0.12, workers=2),) * 6,
    requests=(RequestClass(name="items", spread=0.5),),
    rate=65,
    seconds=75,
)
QUICK_SECONDS = 4
DELAYS = (0, 0.03, 0.1, 0.3, 1)
RULES = {"lowest": "Least utilised", "best_of_two": "Less utilised of two"}
WITHOUT_REPORTS = ("least_conn", "random")


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    scenario = SCENARIO.model_copy(update={"seconds": QUICK_SECONDS} if options.quick else {})
    deployments = {name: Deployment(scenario, name, options.seed) for name in WITHOUT_REPORTS}
    for rule in (Lowest(), BestOfTwo()):
        policy = BalancingPolicy(score=(ServerTerm(weight=1, features=("reported",)),), rule=rule)
        for delay in DELAYS:
            reporting = scenario.model_copy(update={"report_delay": delay})
            deployments[f"{rule.kind}-{delay}"] = Deployment(reporting, policy, options.seed)
    measure(testbed, folder / "online", deployments, "Staleness")


def analyse(folder: Path, quick: bool) -> Findings:
    def row(policy: str, delay: float | None) -> dict[str, Any]:
        place = folder / "online" / (policy if delay is None else f"{policy}-{delay}")
        return {"policy": policy, "delay": delay} | truth.online_cells(place)

    plain = {name: row(name, None) for name in WITHOUT_REPORTS}
    late = {rule: [row(rule, delay) for delay in DELAYS] for rule in RULES}
    fresh, stale = (late["lowest"][end]["online"] for end in (0, -1))
    found = [
        checks.above("The stalest reports are slower than fresh ones (ratio)", stale / fresh, 1)
    ]
    if not quick:
        found += [
            checks.at_most(
                "Fresh reports are within 5% of least_conn",
                fresh / plain["least_conn"]["online"],
                1.05,
            ),
            checks.at_most(
                "The better of two suffers less from the stalest",
                late["best_of_two"][-1]["online"] / stale,
                1,
            ),
        ]
    cells = [
        [
            f"{delay:g} s",
            *(
                with_interval(late[rule][n], key)
                for rule in RULES
                for key in ("online", "online_p99")
            ),
        ]
        for n, delay in enumerate(DELAYS)
    ]
    header = ["Delay", *(heading for label in RULES.values() for heading in (label, "p99"))]
    notes = [
        f"A request takes {SCENARIO.servers[0].work:g} s of work. With no reports: "
        + ", ".join(f"{name} {with_interval(own, 'online')}" for name, own in plain.items())
        + ".",
        *[checks.QUICK] * quick,
    ]
    caption = "With old reports, every request goes to the server that looked idle."
    return Findings(
        "What stale reports of load cost",
        [*plain.values(), *(own for rows in late.values() for own in rows)],
        [Table("Mean latency in seconds", header, cells, notes)],
        found,
        [Plot("staleness", caption, partial(_draw, plain=plain, late=late))],
    )


def _draw(
    axes: Axes, plain: dict[str, dict[str, Any]], late: dict[str, list[dict[str, Any]]]
) -> None:
    for rule, rows in late.items():
        means, errors = [r["online"] for r in rows], [r["online_high"] - r["online"] for r in rows]
        axes.errorbar(range(len(DELAYS)), means, errors, marker="o", label=RULES[rule])
    for (name, row), style in zip(plain.items(), ("--", ":"), strict=True):
        axes.axhline(row["online"], color="#777777", linestyle=style, label=name)
    axes.set_xticks(range(len(DELAYS)), [f"{delay:g}" for delay in DELAYS])
    axes.set(xlabel="Delay of reports (s)", ylabel="Mean latency (s)", ylim=0)
    axes.grid(axis="y")


SUITE = LiveSuite(run=run, analyse=analyse)
