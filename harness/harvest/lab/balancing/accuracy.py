"""Logs each scenario under one policy, estimates the others, and deploys them to see."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from harvest.balancing.estimate.study import Study
from harvest.core.arrays import Floats
from harvest.core.progress import task
from harvest.lab import checks
from harvest.lab.balancing import rounds
from harvest.lab.balancing.deployments import Deployment
from harvest.lab.balancing.scenario import Scenario
from harvest.lab.balancing.truth import Comparison, Online, compare, read_deployment
from harvest.lab.records import Row, as_row
from harvest.lab.runtime.testbed import Testbed
from harvest.lab.suite import LiveSuite, Options
from harvest.report import plots
from harvest.report.findings import Check, Findings, Plot, Table

ESTIMATORS = ("replay", "ips", "snips", "dm", "dr", "sequence_is", "sequence_dr")
PLOTTED = ("replay", "ips", "sequence_is")
QUICK_SECONDS = 10
# A policy that fails more than this has no latency worth predicting.
FAILING = 0.05
# A supported answer is plainly wrong if it is this far off, and its interval misses the truth.
GROSS_ERROR = 0.25
# A recommendation is good if its latency is at most this many times the best.
NEAR_BEST = 1.05


@dataclass(frozen=True)
class Case:
    """One policy in one scenario: what it did, and what each estimator said it would."""

    scenario: str
    recommended: bool
    online: Online
    estimates: Mapping[str, Comparison]

    @property
    def replay(self) -> Comparison:
        """The answer of the estimator that Harvest recommends by."""
        return self.estimates["replay"]

    @property
    def stable(self) -> bool:
        """Whether the policy served its load, so that its latency means something."""
        return not self.online.overloaded and self.online.error_rate <= FAILING

    def rows(self) -> list[Row]:
        """Return a row of the summary for each estimator."""
        context = {"scenario": self.scenario, "recommended": self.recommended}
        return [context | as_row(estimate) for estimate in self.estimates.values()]


def run(testbed: Testbed, folder: Path, options: Options) -> None:
    """Run each scenario's logging policy and its other policies, on the same requests."""
    scenarios = rounds.choose_scenarios(folder, options, QUICK_SECONDS)
    # No estimate steers a deployment, so the log and the truth can be taken side by side.
    groups = []
    for index, (name, scenario) in enumerate(scenarios.items()):
        seed = 1000 * options.seed + index
        groups.append({f"{name}-log": Deployment(scenario, scenario.logging, seed)})
        for number, spec in enumerate(scenario.policies, start=1):
            groups.append({f"{name}-{number}": Deployment(scenario, spec, seed)})
    rounds.measure_in_rounds(testbed, folder, "round", groups, "Accuracy")


def analyse(folder: Path, quick: bool) -> Findings:
    """Run every estimator on each log, and score it against the deployments."""
    scenarios = rounds.stored_scenarios(folder)
    cases = []
    with task("Accuracy: estimating") as advance:
        for done, (name, scenario) in enumerate(scenarios.items(), start=1):
            cases += _cases(folder, name, scenario)
            advance(done / len(scenarios))

    stable = [case for case in cases if case.stable]
    points = {estimator: _points(stable, estimator) for estimator in PLOTTED}
    found = [checks.above("Replay gave a figure for some policy (count)", len(points["replay"]), 0)]
    if stable and not quick:
        found += _accuracy_checks(cases, stable)
    plot = Plot(
        "accuracy",
        "Each point is a policy in a scenario. A perfect estimator lies on the diagonal.",
        partial(plots.against_truth, points=points),
    )
    return Findings(
        "Estimators against ground truth",
        [row for case in cases for row in case.rows()],
        [_policies_table(cases), _errors_table(stable, quick)],
        found,
        [plot],
    )


def _cases(folder: Path, name: str, scenario: Scenario) -> list[Case]:
    log = read_deployment(rounds.find_deployment(folder, "round", f"{name}-log"))
    evaluation = Study(log, warmup=scenario.warmup).evaluate(scenario.policies, ESTIMATORS)
    cases = []
    for number, spec in enumerate(scenario.policies, start=1):
        place = rounds.find_deployment(folder, "round", f"{name}-{number}")
        online = Online.read(place, scenario.warmup)
        recommended = spec == evaluation.recommended
        cases.append(Case(name, recommended, online, compare(evaluation, spec, online)))
    return cases


def _answers(cases: Sequence[Case], estimator: str) -> list[Comparison]:
    """Return those of an estimator's answers that have a figure."""
    estimates = [case.estimates[estimator] for case in cases]
    return [estimate for estimate in estimates if estimate.mean is not None]


def _points(cases: Sequence[Case], estimator: str) -> Floats:
    pairs = [(answer.online.mean.value, answer.mean) for answer in _answers(cases, estimator)]
    return np.array(pairs, float).reshape(-1, 2)


def _relative_error(estimate: float | None, truth: float) -> float:
    """A missing figure counts as an error of 100%."""
    return 1 if estimate is None else abs(estimate / truth - 1)


def _accuracy_checks(cases: Sequence[Case], stable: Sequence[Case]) -> list[Check]:
    """Hold replay to its bounds."""
    errors = [_relative_error(case.replay.mean, case.online.mean.value) for case in stable]
    p99_errors = [_relative_error(case.replay.p99, case.online.p99.value) for case in stable]
    supported = [case.replay for case in stable if case.replay.verdict == "supported"]
    coverage = sum(answer.covers_truth for answer in supported) / max(len(supported), 1)
    half_widths = [
        (answer.high - answer.low) / 2 / answer.online.mean.value
        for answer in supported
        if answer.low is not None and answer.high is not None
    ]
    return [
        checks.at_most("Median error of the mean is at most 2.5%", np.median(errors), 0.025),
        checks.at_most("Its 90th percentile is at most 12%", np.quantile(errors, 0.9), 0.12),
        checks.at_most("Median error of p99 is at most 6%", np.median(p99_errors), 0.06),
        checks.at_least("At least 70% of answers are supported", len(supported) / len(stable), 0.7),
        checks.at_least("Their intervals cover 90% of truths", coverage, 0.9),
        checks.at_most(
            "Their median half-width is at most 8%", np.median(half_widths or [1]), 0.08
        ),
        checks.at_most(
            "No confident answer or recommendation is wrong", sum(map(_is_wrong, cases)), 0
        ),
        checks.at_least(
            "75% of recommendations are within 5% of the best", _good_picks(stable), 0.75
        ),
    ]


def _is_wrong(case: Case) -> bool:
    """Tell whether replay vouched for a figure, or a policy, that the deployment refuted."""
    supported = case.replay.verdict == "supported"
    if case.stable:
        return supported and not case.replay.covers_truth and (case.replay.error or 0) > GROSS_ERROR
    return case.recommended or (supported and case.online.overloaded)


def _good_picks(stable: Sequence[Case]) -> float:
    """Return the share of scenarios whose recommended policy was near the best online."""
    scenarios = {case.scenario for case in stable}
    good = 0
    for name in scenarios:
        own = [case for case in stable if case.scenario == name]
        enough = NEAR_BEST * min(case.online.mean.value for case in own)
        good += sum(case.recommended and case.online.mean.value <= enough for case in own)
    return good / len(scenarios)


def _policies_table(cases: Sequence[Case]) -> Table:
    cells = []
    for case in cases:
        mark = "*" if case.replay.verdict == "extrapolated" else " "
        others = [case.estimates[name].mean_text for name in ESTIMATORS[1:]]
        label = f"{case.scenario}: {case.replay.policy}"
        cells.append([label, case.online.mean_text, case.replay.mean_text + mark, *others])
    headings = [name.replace("sequence_", "seq ") for name in ESTIMATORS]
    return Table(
        "Mean latency in seconds",
        ["Scenario and policy", "Online", *headings],
        cells,
        ["* Extrapolated. – Cannot be known."],
    )


def _errors_table(stable: Sequence[Case], quick: bool) -> Table:
    cells = []
    for name in ESTIMATORS:
        answers = _answers(stable, name)
        shares = ["–"] * 3
        if answers:
            errors = [answer.error or 0 for answer in answers]
            coverage = np.mean([answer.covers_truth for answer in answers])
            figures = [np.median(errors), np.quantile(errors, 0.9), coverage]
            shares = [f"{figure:.1%}" for figure in figures]
        cells.append([name, f"{len(answers)} of {len(stable)}", *shares])
    return Table(
        "Error of the mean, for policies that were stable",
        ["Estimator", "Answered", "Median error", "90th percentile", "Truth in interval"],
        cells,
        checks.quick_notes(quick),
    )


SUITE = LiveSuite(run=run, analyse=analyse, takes_scenarios=True)
