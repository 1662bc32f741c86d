"""Finds the column that plays a role in a table, by the user's word or by its usual names."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from harvest.core.errors import InputError
from harvest.tables.table import Table
from harvest.tables.units import Heading, Measure


class Column(NamedTuple):
    """A column's name in its table, and the symbol of the unit that its heading gives, if any."""

    name: str
    unit: str | None = None


@dataclass(frozen=True)
class Role:
    """A part that a column can play, such as the cost of a decision or the time of a request."""

    # Also the name of the option that chooses the column.
    name: str
    # The headings that usually mean this role. Their underscores are optional.
    usual: tuple[str, ...]
    # The units that a heading may add, as in `ttl_ms`.
    measure: Measure | None = None
    # Headings that mean this role only with a unit. `recovered_min` is a time; `recovered` is not.
    usual_with_unit: tuple[str, ...] = ()
    # Of several columns that fit, the first with one of these headings wins. Otherwise we ask.
    preferred: tuple[str, ...] = ()
    # Whether the role's name and any short word will do if nothing else does, as in `cost_usd`.
    any_suffix: bool = False
    # What to tell a user whose table lacks the column, if not just to give the option.
    advice: str = ""

    def recognise(self, name: str) -> Heading | None:
        """Return the usual heading and the unit that a column's name spells, if it spells one."""
        for stem, unit in self._readings(name):
            headings = self.usual + self.usual_with_unit if unit else self.usual
            for usual in headings:
                if _squeezed(usual) == _squeezed(stem):
                    return Heading(usual, unit)
        return None

    def column(self, name: str) -> Column:
        """Return a column in this role, with the unit that its name gives."""
        if heading := self.recognise(name):
            return Column(name, heading.unit)
        return Column(name, self.measure.split(name).unit if self.measure else None)

    def _readings(self, name: str) -> Iterator[Heading]:
        yield Heading(name, None)
        if self.measure is None:
            return
        yield self.measure.split(name)
        # `timeMs` has no break once its case is gone. One letter is too little: think of `reboots`.
        for spelling, unit in self.measure.in_headings.items():
            if len(spelling) > 1 and name.endswith(spelling):
                stem = name.removesuffix(spelling)
                yield Heading(stem, unit)
                yield Heading(stem.removesuffix("in"), unit)


def likely_headings(roles: Iterable[Role], given: Iterable[str | None] = ()) -> set[str]:
    """Return the headings by which `read_table` can tell a header from a title."""
    headings = {name for name in given if name}
    for role in roles:
        headings.update(role.usual)
        units = role.measure.in_headings if role.measure else {}
        stems = role.usual + role.usual_with_unit
        headings.update(f"{stem}_{unit}" for stem in stems for unit in units)
    return headings


def find_column(
    table: Table, role: Role, given: str | None = None, taken: Collection[str] = ()
) -> Column | None:
    """Return the column that the user has `given`, or else the one with a usual heading.

    Columns that are `taken` for other roles are passed over.
    """
    if given is not None:
        return role.column(table.column(given))
    free = [name for name in table.cells.columns if name not in taken]
    headings = {name: heading for name in free if (heading := role.recognise(name))}
    for preferred in role.preferred:
        names = [name for name, heading in headings.items() if heading.stem == preferred]
        if names:
            return role.column(preferred if preferred in names else names[0])

    names = list(headings)
    if not names and role.any_suffix:
        names = [name for name in free if re.fullmatch(f"{role.name}(_[a-z]{{1,7}})?", name)]
    if len(names) > 1:
        raise InputError(
            f"{table.source}: {' or '.join(names)} could be the {role.name}. Give --{role.name}."
        )
    return role.column(names[0]) if names else None


def require_column(
    table: Table, role: Role, given: str | None = None, taken: Collection[str] = ()
) -> Column:
    """Do as `find_column` does, and refuse a table that has no such column."""
    column = find_column(table, role, given, taken)
    if column is None:
        advice = role.advice or f"Give --{role.name}."
        raise InputError(
            f"{table.source} has no column for the {role.name}. {advice} {table.listing}"
        )
    return column


def _squeezed(name: str) -> str:
    return name.replace("_", "")
