"""This module writes the HTML report of an evaluation of any subject."""

from pathlib import Path

from harvest.balancing.report import evaluation as upstream_report
from harvest.bandits import evaluation_report as table_report
from harvest.core.estimates import Evaluation
from harvest.report.evaluation_page import write_evaluation_page


def write_report(found: Evaluation, path: str | Path) -> None:
    """Write an evaluation as one page that needs nothing else."""
    if "upstream" in found.facts:
        tables = upstream_report.evaluation_tables(found)
        write_evaluation_page(Path(path), tables, upstream_report.shown(found), "latency (s)")
    else:
        tables = table_report.evaluation_tables(found)
        write_evaluation_page(Path(path), tables, found.estimates, found.facts["outcome"])
