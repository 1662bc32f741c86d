"""Lays out what other policies would do on an upstream, with the finding first."""

from collections.abc import Sequence

from harvest.balancing.estimate.answer import UpstreamEvaluation
from harvest.balancing.estimate.verdicts import REPLAY
from harvest.balancing.fit.description import ServerDescription
from harvest.balancing.report.advice import cautions, headline, how_to_export, readable
from harvest.core.estimates import Estimate, Evaluation
from harvest.report import evaluation
from harvest.report.evaluation import Column
from harvest.report.findings import Table
from harvest.report.numbers import number

SECONDS = ".3f"
ERRORS = Column("Errors", lambda estimate: number(estimate.error_rate, ".1%"))


def evaluation_tables(found: Evaluation) -> list[Table]:
    """Return the finding, each policy's figures, the servers, and what it all rests on."""
    estimates = shown(found)
    tables = [_finding(found), latency_table(_title(found), found, estimates)]
    if "replay" in found.facts:
        tables.append(_servers_table(found.facts["replay"]["servers"]))
    tables.append(evaluation.grounds_table(estimates, found.notes))
    return tables


def shown(found: Evaluation) -> list[Estimate]:
    """Return the estimates that were asked for, after any others that the advice rests on."""
    if not isinstance(found, UpstreamEvaluation) or not _only_replayed(found.estimates):
        return found.estimates
    asked = {estimate.policy for estimate in found.estimates}
    advised = [found.advice.current, found.advice.change]
    others = [estimate for estimate in advised if estimate and estimate.policy not in asked]
    return [*others, *found.estimates]


def latency_table(
    title: str, found: Evaluation, estimates: Sequence[Estimate], policy: Column = evaluation.POLICY
) -> Table:
    """Return a row for each of these estimates. `policy` is the column that names them."""
    columns = [policy]
    if isinstance(found, UpstreamEvaluation):
        columns.append(Column("Runs in", lambda estimate: _runs_in(found, estimate), wordy=True))
    if not _only_replayed(estimates):
        columns.append(evaluation.ESTIMATOR)
    columns += [*evaluation.figure_columns(estimates, SECONDS), ERRORS, evaluation.VERDICT]
    return evaluation.estimates_table(title, estimates, columns)


def _finding(found: Evaluation) -> Table:
    if not isinstance(found, UpstreamEvaluation):
        return evaluation.recommendation_table(found.recommended)
    advice = found.advice
    if not advice.stickiness and "replay" not in found.facts:
        return evaluation.recommendation_table(None)
    notes = cautions(found)
    spec = advice.change.policy if advice.change else ""
    if spec:
        notes.insert(0, how_to_export(found, spec))
    return Table(headline(found, readable(spec)), [], [], notes)


def _title(found: Evaluation) -> str:
    facts = found.facts
    title = (
        f"Latency in seconds of upstream {facts['upstream']}: "
        f"{number(facts['logged_mean'], SECONDS)} in the log, over {facts['decisions']:,} requests"
    )
    if facts.get("traffic", 1) != 1:
        title += f". Below, at {facts['traffic']:g}× that traffic"
    if facts.get("without"):
        title += f". Below, without {', '.join(facts['without'])}"
    return title


def _runs_in(found: UpstreamEvaluation, estimate: Estimate) -> str:
    place = "Lua" if estimate.policy in found.in_lua else "stock"
    current = found.advice.current
    return f"{place}, today" if current and current.policy == estimate.policy else place


def _only_replayed(estimates: Sequence[Estimate]) -> bool:
    return all(estimate.estimator == REPLAY for estimate in estimates)


def _servers_table(servers: Sequence[ServerDescription]) -> Table:
    header = ["Server", "Likeliest model", "Chance", "Work s", "Peak open", "Incidents"]
    rows = [
        [
            server["server"],
            server["model"],
            f"{server['confidence']:.0%}",
            number(server["mean_work"], SECONDS),
            str(server["peak_open"]),
            _incidents(server),
        ]
        for server in servers
    ]
    return Table("How the servers respond to load", header, rows, wordy=(0, 1, 5))


def _incidents(server: ServerDescription) -> str:
    counts = {
        "speed change": server["speed_changes"],
        "pause": server["pauses"],
        "outage": server["outages"],
    }
    phrases = []
    for noun, count in counts.items():
        if count == 1:
            phrases.append(f"1 {noun}")
        elif count:
            phrases.append(f"{count} {noun}s")
    return ", ".join(phrases)
