"""The units that a heading, a cell or an option may name. Every table shares this vocabulary."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple


class Unit(NamedTuple):
    """A unit's `size` in seconds or in bytes, and its `spellings` other than its symbol."""

    size: float
    spellings: str


class Heading(NamedTuple):
    """A column's name taken apart: what it holds, and the symbol of its unit if it names one."""

    stem: str
    unit: str | None


# Words of a heading that are neither its subject nor its unit, as in `time_utc` and `size_in_kb`.
_FILLERS = ("in", "utc")
# `start_day` is a day of the week or the month, though `1 day` is a length of time.
_NOT_IN_HEADINGS = ("day", "week")


@dataclass(frozen=True, eq=False)
class Measure:
    """A kind of quantity, with its `units` by symbol."""

    units: Mapping[str, Unit]

    @cached_property
    def symbols(self) -> dict[str, str]:
        """The symbol that each spelling stands for."""
        return {
            spelling: symbol
            for symbol, unit in self.units.items()
            for spelling in [symbol, *unit.spellings.split()]
        }

    @cached_property
    def in_headings(self) -> dict[str, str]:
        """The same, for the spellings that count as a unit in a heading."""
        return {word: unit for word, unit in self.symbols.items() if word not in _NOT_IN_HEADINGS}

    def size(self, unit: str | None) -> float:
        """Return a unit's size by its symbol. With no unit, numbers are seconds or bytes."""
        return self.units[unit].size if unit else 1.0

    def split(self, name: str) -> Heading:
        """Take a column's name apart. `waited_in_minutes` and `minutes_waited` come to the same."""
        words = [word for word in name.split("_") if word not in _FILLERS]
        units = [word for word in words if word in self.in_headings]
        if len(units) != 1 or "_" not in name:
            return Heading(name.removesuffix("_utc"), None)
        words.remove(units[0])
        return Heading("_".join(words), self.in_headings[units[0]])


TIME = Measure(
    {
        "ns": Unit(1e-9, "nsec nanos nanosecond nanoseconds"),
        # A heading's micro sign becomes the Greek letter when its case is folded.
        "us": Unit(1e-6, "µs μs usec micros microsecond microseconds"),
        "ms": Unit(1e-3, "msec msecs millis millisecond milliseconds"),
        "s": Unit(1.0, "sec secs second seconds"),
        "min": Unit(60.0, "m mins minute minutes"),
        "h": Unit(3600.0, "hr hrs hour hours"),
        "d": Unit(86_400.0, "day days"),
        "wk": Unit(604_800.0, "week weeks"),
    }
)
SIZE = Measure(
    {
        "b": Unit(1.0, "byte bytes"),
        "kb": Unit(2.0**10, "kib kilobytes"),
        "mb": Unit(2.0**20, "mib megabytes"),
        "gb": Unit(2.0**30, "gib gigabytes"),
    }
)
# The seconds in each unit of time, by its symbol.
SECONDS = {symbol: unit.size for symbol, unit in TIME.units.items()}
