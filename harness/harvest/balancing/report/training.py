"""Lays out what training a balancer found, with the finding first."""

from pathlib import Path

from harvest.balancing.learn.training import Training
from harvest.balancing.learn.validation import LEARNED
from harvest.balancing.policy.format import BalancingPolicy, RequestType
from harvest.balancing.report.advice import (
    cautions,
    headline,
    how_to_export,
    readable,
    without_weights,
)
from harvest.balancing.report.evaluation import latency_table, shown
from harvest.report.evaluation import Column, grounds_table
from harvest.report.findings import Table

MOST_TYPES_SHOWN = 12
MOST_SERVERS_SHOWN = 6
POLICY = Column("Policy", lambda estimate: without_weights(estimate.policy), wordy=True)


def training_tables(trained: Training, out: Path) -> list[Table]:
    """Return the finding, the figures on the held-out requests, and what was learned."""
    found = trained.validation
    facts = found.facts
    title = (
        f"Latency in seconds of upstream {facts['upstream']}: learned on {facts['trained_on']:,} "
        f"requests, replayed on the next {facts['decisions']:,}"
    )
    estimates = shown(found)
    tables = [_finding(trained, out), latency_table(title, found, estimates, POLICY)]
    if trained.policy and trained.policy.requests:
        tables.append(_work_table(trained.policy))
    tables.append(grounds_table(estimates, found.notes))
    return tables


def _finding(trained: Training, out: Path) -> Table:
    found = trained.validation
    is_learned = trained.candidate_name == LEARNED
    title = headline(
        found, "the learned policy" if is_learned else readable(trained.candidate_name)
    )
    if trained.policy is None:
        return Table(title, [], [], ["No file was written.", *cautions(found)])

    notes = [f"Wrote {out}.", how_to_export(found, str(out))]
    if not is_learned:
        notes.append("Nothing that was learned clearly beats this setting.")
    elif gain := trained.gain:
        notes.append(
            f"It saves {gain.value:.1%} ({gain.low:.1%} to {gain.high:.1%}) against the best stock "
            "setting, which `export --stock` writes."
        )
    return Table(title, [], [], notes + cautions(found))


def _work_table(policy: BalancingPolicy) -> Table:
    assert policy.requests and policy.servers
    servers = policy.servers[:MOST_SERVERS_SHOWN]
    *named, others = policy.requests
    rows = [
        [_describe(kind), *(f"{kind.work.get(server, 0):.3f}" for server in servers)]
        for kind in [*named[:MOST_TYPES_SHOWN], others]
    ]
    return Table("Seconds of work on an idle server", ["Request", *servers], rows)


def _describe(kind: RequestType) -> str:
    values = [f"{variable}={value}" for variable, value in (kind.when or {}).items()]
    return " ".join([kind.route or "any other", *values])
