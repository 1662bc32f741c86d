"""Tables on a terminal."""

from collections.abc import Sequence

import rich.box
import rich.table
from rich.console import Console

from harvest.report.findings import Check, Findings, Table


def printable(text: str) -> str:
    """Text from a log must not move the cursor or recolour the screen."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def print_tables(tables: Sequence[Table]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, 120)
    for table in tables:
        console.print(f"\n{printable(table.title)}\n", style="bold")
        grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for index, heading in enumerate(table.header):
            wordy = index in table.wordy
            grid.add_column(
                printable(heading), justify="left" if wordy else "right", overflow="fold"
            )
        for row in table.rows:
            grid.add_row(*map(printable, row))
        if table.rows:
            console.print(grid, "")
        for note in table.notes:
            console.print(printable(note), width=min(console.width, 100))


def checks_table(checks: Sequence[Check]) -> Table:
    rows = [["ok" if c.passed else "FAILED", c.name, f"{c.value:.3g}"] for c in checks]
    return Table("Checks", ["", "Check", "Value"], rows, wordy=(0, 1))


def print_findings(findings: Findings) -> None:
    print_tables([*findings.tables, *([checks_table(findings.checks)] if findings.checks else [])])
