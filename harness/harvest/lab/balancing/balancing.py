"""Learns a policy from each scenario's log, and runs it against Nginx's best on new requests."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from harvest.balancing.learn.training import FEWEST_DECISIONS, train_balancer
from harvest.balancing.learn.validation import LEARNED
from harvest.core.arrays import Floats
from harvest.core.estimates import tolerable_error_rate
from harvest.core.intervals import Interval, block_means, half_width
from harvest.lab import checks
from harvest.lab.balancing import overhead, rounds
from harvest.lab.balancing.deployments import Deployment
from harvest.lab.balancing.scenario import Scenario, shipped_scenarios
from harvest.lab.balancing.truth import Online, read_deployment, requests_of
from harvest.lab.records import as_row, load_record, plus_minus, save_record
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.report import plots
from harvest.report.findings import Check, Findings, Plot, Table

# Every rival gives all servers equal weight. Ratios are against the baseline.
BASELINE = "least_conn"
RIVALS = ("round_robin", BASELINE, "random_two", "least_time", "peak_ewma")
POLICIES = (*RIVALS, LEARNED)
PLOTTED = ("random_two", "least_time", "peak_ewma", LEARNED)
# A third of the log is held out, so it is longer than a scenario's usual run.
LOG_LENGTH = 2
QUICK_SECONDS = 4


@dataclass(frozen=True)
class Result:
    """One policy in one scenario. `trained` names what training chose, in the learned row."""

    scenario: str
    policy: str
    trained: str | None
    online: Online
    ratio: Interval


@dataclass(frozen=True)
class _Training:
    """The part of a training's summary that names its best policy. Older runs lack `candidate`."""

    recommended: str | None
    candidate: str | None = None


# The results of one scenario, by policy.
Contest = Mapping[str, Result]


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    """Log each scenario, train on the log, deploy all policies, and time the Lua balancer."""
    scenarios = rounds.choose_scenarios(folder, options, QUICK_SECONDS)
    seeds = {name: 1000 * options.seed + index for index, name in enumerate(scenarios)}
    logs = [
        {name: Deployment(_for_logging(scenario), scenario.logging, seeds[name] + 500)}
        for name, scenario in scenarios.items()
    ]
    rounds.measure_in_rounds(testbed, folder, "logs", logs, "Balancing: logging")

    learned = {}
    contests = []
    for name, scenario in scenarios.items():
        training = train_balancer(read_deployment(rounds.find_deployment(folder, "logs", name)))
        save_record(folder / f"{name}-training.json", training.summary(), indent=2)
        learned[name] = training.candidate
        contest = {f"{name}-{rival}": Deployment(scenario, rival, seeds[name]) for rival in RIVALS}
        contest[f"{name}-{LEARNED}"] = Deployment(scenario, training.candidate, seeds[name])
        contests.append(contest)
    rounds.measure_in_rounds(testbed, folder, "round", contests, "Balancing")

    largest = max(learned, key=lambda name: len(learned[name].text()))
    overhead.run(testbed, folder / "overhead", scenarios[largest], learned[largest], options.quick)


def _for_logging(scenario: Scenario) -> Scenario:
    enough = 1.2 * FEWEST_DECISIONS / scenario.total_rate
    return scenario.model_copy(update={"seconds": max(LOG_LENGTH * scenario.seconds, enough)})


def analyse(folder: Path, quick: bool) -> Findings:
    """Compare the policies in each scenario, and over all of them."""
    scenarios = rounds.stored_scenarios(folder)
    contests = {name: _contest(folder, name, scenario) for name, scenario in scenarios.items()}
    ratios = {
        policy: [contest[policy].ratio for contest in contests.values()] for policy in POLICIES
    }
    overall = {policy: _geometric_mean(ratios[policy]) for policy in POLICIES}

    found = []
    if not quick:
        if list(scenarios) == shipped_scenarios():
            found += _shipped_checks(contests, scenarios, overall[LEARNED])
        found += _general_checks(list(contests.values()))
    overhead_table, overhead_checks = overhead.analyse(folder / "overhead", quick)
    series = {policy: ratios[policy] for policy in PLOTTED}
    plot = Plot(
        "balancing",
        "Mean latency on the same requests, as a share of least_conn's.",
        partial(plots.bars, names=list(scenarios), series=series, unit="Against least_conn"),
    )
    return Findings(
        "Learned balancing against Nginx's best",
        [as_row(result) for contest in contests.values() for result in contest.values()],
        [*_tables(contests, overall, quick), overhead_table],
        found + overhead_checks,
        [plot],
    )


def _contest(folder: Path, name: str, scenario: Scenario) -> Contest:
    requests = {}
    for policy in POLICIES:
        place = rounds.find_deployment(folder, "round", f"{name}-{policy}")
        requests[policy] = requests_of(place, scenario.warmup)
    baseline = requests[BASELINE]["latency"].to_numpy()
    training = load_record(folder / f"{name}-training.json", _Training)
    trained = training.candidate or training.recommended or BASELINE
    return {
        policy: Result(
            scenario=name,
            policy=policy,
            trained=trained if policy == LEARNED else None,
            online=Online.of(own),
            ratio=_ratio(own["latency"].to_numpy(), baseline),
        )
        for policy, own in requests.items()
    }


def _ratio(latency: Floats, baseline: Floats) -> Interval:
    """Both met the same requests, so their stretches are compared in pairs."""
    ratio = float(latency.mean() / baseline.mean())
    residuals = block_means(latency) - ratio * block_means(baseline)
    half = float(half_width(residuals) / baseline.mean())
    return Interval(ratio, ratio - half, ratio + half)


def _geometric_mean(ratios: Sequence[Interval]) -> Interval:
    """The scenarios' errors are independent, so they add in quadrature."""
    centre = np.log([ratio.value for ratio in ratios]).mean()
    half = np.linalg.norm(np.log([ratio.high / ratio.value for ratio in ratios])) / len(ratios)
    return Interval(*np.exp([centre, centre - half, centre + half]).tolist())


def _mean(result: Result) -> Interval:
    return result.online.mean


def _p99(result: Result) -> Interval:
    return result.online.p99


def _worst_ratio(contests: Sequence[Contest], figure: Callable[[Result], Interval]) -> float:
    """Return the most that the learned policy's figure is of the best rival's, in any contest."""
    return max(
        figure(contest[LEARNED]).value / min(figure(contest[rival]).value for rival in RIVALS)
        for contest in contests
    )


def _general_checks(contests: Sequence[Contest]) -> list[Check]:
    failing_more = sum(
        contest[LEARNED].online.error_rate
        > tolerable_error_rate(contest[BASELINE].online.error_rate)
        for contest in contests
    )
    return [
        checks.at_most(
            "Nowhere over 3% above the best rival (ratio)", _worst_ratio(contests, _mean), 1.03
        ),
        checks.at_most("No gain is bought with errors (scenarios)", failing_more, 0),
    ]


def _shipped_checks(
    contests: Mapping[str, Contest], scenarios: Mapping[str, Scenario], overall: Interval
) -> list[Check]:
    """These targets are for the shipped scenarios as a whole."""
    suited = [
        contests[name]
        for name, scenario in scenarios.items()
        if any(server.affinity for server in scenario.servers)
    ]
    return [
        checks.at_most(
            "Where requests suit servers, half the best mean", _worst_ratio(suited, _mean), 0.5
        ),
        checks.at_most("And half the best p99", _worst_ratio(suited, _p99), 0.5),
        checks.at_most("The geometric mean is 20% below least_conn's (ratio)", overall.value, 0.8),
    ]


def _tables(
    contests: Mapping[str, Contest], overall: Mapping[str, Interval], quick: bool
) -> list[Table]:
    means = []
    p99s = []
    failures = []
    notes = []
    for name, contest in contests.items():
        online = [result.online for result in contest.values()]
        means.append([name, *(_milliseconds(figures.mean) for figures in online)])
        p99s.append([name, *(_milliseconds(figures.p99) for figures in online)])
        if any(figures.error_rate for figures in online):
            failures.append([name, *(f"{figures.error_rate:.2%}" for figures in online)])
        if contest[LEARNED].trained != LEARNED:
            notes.append(f"{name}: training kept the stock setting {contest[LEARNED].trained}.")
    means.append(["Against least_conn", *(plus_minus(ratio) for ratio in overall.values())])
    header = ["Scenario", *POLICIES]
    return [
        Table("Mean latency in milliseconds", header, means, notes + checks.quick_notes(quick)),
        Table("p99 in milliseconds", header, p99s),
        Table("Failed requests", header, failures, [] if failures else ["None."]),
    ]


def _milliseconds(seconds: Interval) -> str:
    return plus_minus(seconds, scale=1000, digits=0)


SUITE = LiveSuite(run=run, analyse=analyse, takes_scenarios=True)
