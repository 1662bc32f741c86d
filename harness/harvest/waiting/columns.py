"""Which column of a table of incidents plays which part."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from harvest.core.errors import InputError
from harvest.tables.durations import UNITS, split_unit
from harvest.tables.reader import Source, Table, read_table

_FLAGS = "came_back recovered returned back responded self_recovered"
# By the option that names the column. A name may carry a unit too.
_USUAL = {
    "waited": "waited wait wait_time time_waited waited_for waiting_time wait_limit timeout",
    "came-back": f"{_FLAGS} rebooted restarted",
    "recovery": "recovery recovery_time time_to_recover time_to_recovery return_time ttr "
    + " ".join(f"{flag}_{word}" for flag in _FLAGS.split() for word in ("after", "at", "time")),
    "reboot-cost": "reboot_cost reboot_time reboot_duration restart_cost restart_time",
    "weight": "weight vms vm_count num_vms n_vms number_of_vms",
    "started": "started started_at start start_time down_at went_down went_down_at detected_at",
}
USUAL_NAMES = {role: names.split() for role, names in _USUAL.items()}
# With a unit, these are lengths of time: `recovered_min` is not a yes or a no.
_TIMED = {"recovery": _FLAGS.split(), "reboot-cost": ["reboot", "restart"]}
# Words that answer "did it come back?", whatever the column is called.
OUTCOMES = dict.fromkeys(["recovered", "came back", "returned", "back"], True) | dict.fromkeys(
    ["rebooted", "reboot", "restarted", "timed out", "timeout", "never"], False
)
_AFTERWARDS = re.compile(
    r"(.*_)?(downtime|outage|outcome|result|resolution|resolved|cost|loss|duration|elapsed|"
    r"ended|end|closed|rebooted_at|root_cause|probability|propensity|action)(_.*)?"
)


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
    if columns.unit is not None and columns.unit.lower() not in UNITS:
        raise InputError("--unit is one of ms, s, min and h.")
    names = [name for names in USUAL_NAMES.values() for name in names]
    given = [name for name in vars(columns).values() if isinstance(name, str)]
    with_units = [f"{name}_{unit}" for name in names for unit in UNITS]
    return read_table(source, [*given, *names, *with_units], columns.decimal)


def find_role(table: Table, columns: WaitColumns, role: str) -> str | None:
    usual = [name for name in table.cells.columns if _usual_role(name) == role]
    found = table.find(role, getattr(columns, role.replace("-", "_")), usual)
    if found is None and role == "came-back":
        return next((name for name in table.cells.columns if _tells_outcome(table, name)), None)
    return found


def known_afterwards(table: Table) -> list[str]:
    """Columns that their name or their words show to be about how the incident went."""
    return [
        name
        for name in table.cells.columns
        if _usual_role(name) not in (None, "weight", "reboot-cost")
        or (_AFTERWARDS.fullmatch(name) and not _usual_role(name) and not _is_history(name))
        or _tells_outcome(table, name)
    ]


def _is_history(name: str) -> bool:
    return bool({"past", "last", "prior", "previous"} & set(name.split("_")))


def _usual_role(name: str) -> str | None:
    stem, unit = split_unit(name)
    roles = [*(_TIMED.items() if unit else ()), *USUAL_NAMES.items()]
    return next((role for role, names in roles if stem in names), None)


def _tells_outcome(table: Table, name: str) -> bool:
    words = table.cells[name].head(1000).drop_nulls().unique().to_list()
    return {OUTCOMES.get(str(word).lower()) for word in words} == {True, False}
