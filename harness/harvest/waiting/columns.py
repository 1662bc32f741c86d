"""Which column of a table of incidents plays which part."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from harvest.core.errors import InputError
from harvest.tables.columns import Column, Role, find_column, likely_headings
from harvest.tables.reader import Source, Table, read_table
from harvest.tables.units import TIME

ROWS_TO_FIND_OUTCOME = 1000

_FLAGS = ("came_back", "recovered", "returned", "back", "responded", "self_recovered")
WAITED = Role(
    "waited",
    (
        *("waited", "wait", "wait_time", "time_waited", "waited_for", "waiting_time"),
        *("wait_limit", "timeout"),
    ),
    TIME,
    any_suffix=True,
    advice="Give --waited, the column that says how long each machine was given.",
)
CAME_BACK = Role("came-back", (*_FLAGS, "rebooted", "restarted"))
RECOVERY = Role(
    "recovery",
    (
        *("recovery", "recovery_time", "time_to_recover", "time_to_recovery", "return_time", "ttr"),
        *(f"{flag}_{word}" for flag in _FLAGS for word in ("after", "at", "time")),
    ),
    TIME,
    usual_with_unit=_FLAGS,
    any_suffix=True,
    advice="Give --recovery, the column that says when a machine came back. "
    "It may be the same as --waited.",
)
REBOOT_COST = Role(
    "reboot-cost",
    ("reboot_cost", "reboot_time", "reboot_duration", "restart_cost", "restart_time"),
    TIME,
    usual_with_unit=("reboot", "restart"),
    advice="Give --reboot-cost, the column that says how long a reboot takes, or one time such "
    "as 8min.",
)
WEIGHT = Role(
    "weight", ("weight", "vms", "vm_count", "num_vms", "n_vms", "number_of_vms"), any_suffix=True
)
STARTED = Role(
    "started",
    (
        *("started", "started_at", "start", "start_time", "down_at", "went_down", "went_down_at"),
        "detected_at",
    ),
    TIME,
    any_suffix=True,
    advice="The recoveries are moments, so give --started, the column that says when each machine "
    "went down.",
)

# Words that answer "did it come back?", whatever their column is called.
OUTCOMES = {
    **dict.fromkeys(["recovered", "came back", "returned", "back"], True),
    **dict.fromkeys(["rebooted", "reboot", "restarted", "timed out", "timeout", "never"], False),
}
# A heading with one of these words is about how an incident went, unless it is about earlier ones.
_AFTERWARDS = re.compile(
    r"(.*_)?(downtime|outage|outcome|result|resolution|resolved|cost|loss|duration|elapsed|"
    r"ended|end|closed|rebooted_at|root_cause|probability|propensity|action)(_.*)?"
)
_EARLIER = {"past", "last", "prior", "previous"}


@dataclass(frozen=True)
class WaitColumns:
    """Which column plays which part, where its name does not say.

    `reboot_cost` may be one time for all incidents, such as "8min". `unit` is that of the times
    whose heading names none.
    """

    waited: str | None = None
    came_back: str | None = None
    recovery: str | None = None
    reboot_cost: str | None = None
    weight: str | None = None
    started: str | None = None
    context: Sequence[str] | None = None
    unit: str | None = None
    decimal: str | None = None


def read_wait_table(source: Source, columns: WaitColumns) -> Table:
    """Read a table of incidents."""
    if columns.unit is not None and columns.unit.lower() not in TIME.symbols:
        raise InputError(f"--unit is one of {', '.join(TIME.units)}.")
    roles = [WAITED, CAME_BACK, RECOVERY, REBOOT_COST, WEIGHT, STARTED]
    given = [name for name in vars(columns).values() if isinstance(name, str)]
    return read_table(source, likely_headings(roles, given), columns.decimal)


def find_flag(table: Table, given: str | None) -> Column | None:
    """Return the column that says whether a machine came back, by its heading or by its words."""
    if column := find_column(table, CAME_BACK, given):
        return column
    return next((Column(name) for name in table.cells.columns if _tells_outcome(table, name)), None)


def known_afterwards(table: Table) -> list[str]:
    """Return the columns that their heading or their words show to be about how incidents went."""
    names = table.cells.columns
    return [name for name in names if _names_outcome(name) or _tells_outcome(table, name)]


def _names_outcome(name: str) -> bool:
    if any(role.recognise(name) for role in (WAITED, RECOVERY, STARTED)):
        return True
    if CAME_BACK.recognise(TIME.split(name).stem):
        return True
    if REBOOT_COST.recognise(name):
        return False
    return bool(_AFTERWARDS.fullmatch(name)) and _EARLIER.isdisjoint(name.split("_"))


def _tells_outcome(table: Table, name: str) -> bool:
    words = table.cells[name].head(ROWS_TO_FIND_OUTCOME).drop_nulls().unique()
    return {OUTCOMES.get(str(word).lower()) for word in words} == {True, False}
