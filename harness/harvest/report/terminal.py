"""This module prints tables on a terminal."""

from collections.abc import Sequence

import rich.box
import rich.table
from rich.console import Console

from harvest.report.findings import Check, Findings, Table

# In a pipe or a file there is no window to fit, and a wrapped row is hard to search.
LEAST_WIDTH_IN_A_FILE = 120
MOST_WIDTH_OF_PROSE = 100


def printable(text: str) -> str:
    """Escape control characters, so that text from a log cannot move the cursor or recolour."""
    return "".join(map(_escaped, text))


def _escaped(character: str) -> str:
    if character.isprintable() or character in "\n\t":
        return character
    return character.encode("unicode_escape").decode()


def print_tables(tables: Sequence[Table]) -> None:
    """Print each table's title, grid and notes."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, LEAST_WIDTH_IN_A_FILE)
    for table in tables:
        console.print(f"\n{printable(table.title)}\n", style="bold")
        if table.rows:
            console.print(_grid(table), "")
        for note in table.notes:
            console.print(printable(note), width=min(console.width, MOST_WIDTH_OF_PROSE))


def _grid(table: Table) -> rich.table.Table:
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for place, heading in enumerate(table.header):
        is_wordy = place in table.wordy
        grid.add_column(
            printable(heading), justify="left" if is_wordy else "right", overflow="fold"
        )
    for row in table.rows:
        grid.add_row(*map(printable, row))
    return grid


def checks_table(checks: Sequence[Check]) -> Table:
    """Lay out checks, with whether each passed in the first column."""
    rows = []
    for check in checks:
        outcome = "ok" if check.passed else "FAILED"
        rows.append([outcome, check.name, f"{check.value:.3g}"])
    return Table("Checks", ["", "Check", "Value"], rows, wordy=(0, 1))


def print_findings(findings: Findings) -> None:
    """Print the findings' tables, and then their checks."""
    tables = list(findings.tables)
    if findings.checks:
        tables.append(checks_table(findings.checks))
    print_tables(tables)
