"""This module lays out the estimates that were made from a table of decisions."""

from harvest.core.estimates import Evaluation
from harvest.report import evaluation
from harvest.report.findings import Table
from harvest.report.numbers import number

STYLE = ".4g"
MOST_CONTEXT_SHOWN = 30
EFFECTIVE_SIZE = evaluation.Column(
    "Effective n", lambda estimate: number(estimate.effective_sample_size, ",.0f")
)


def evaluation_tables(found: Evaluation) -> list[Table]:
    """Return the recommendation, each policy's figures, and what they rest on."""
    facts = found.facts
    title = (
        f"{facts['outcome'].capitalize()}: {number(facts['logged_mean'], STYLE)} in the log, "
        f"over {facts['decisions']:,} decisions"
    )
    columns = [
        evaluation.POLICY,
        evaluation.ESTIMATOR,
        *evaluation.figure_columns(found.estimates, STYLE),
        EFFECTIVE_SIZE,
        evaluation.VERDICT,
    ]
    context = ", ".join(facts["context"][:MOST_CONTEXT_SHOWN]) or "none"
    return [
        evaluation.recommendation_table(found.recommended),
        evaluation.estimates_table(title, found.estimates, columns),
        evaluation.grounds_table(found.estimates, [f"Context: {context}.", *found.notes]),
    ]
