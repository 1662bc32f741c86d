"""How the suites' typed records become files, rows of a summary, and cells of a table."""

import json
import math
from dataclasses import MISSING, asdict, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, TypeAdapter

from harvest.core.intervals import Interval
from harvest.report.findings import with_interval

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T")
Model = TypeVar("Model", bound=BaseModel)
# A flat row of summary.json, and of the suite's CSV file.
Row = dict[str, Any]

SETTINGS = "settings.json"


def save_settings(folder: Path, settings: BaseModel) -> None:
    """Keep a suite's settings in its folder, where its analysis will find them."""
    (folder / SETTINGS).write_text(settings.model_dump_json(indent=2), encoding="utf-8")


def load_settings(folder: Path, kind: type[Model]) -> Model:
    """Read back what `save_settings` kept."""
    return kind.model_validate_json((folder / SETTINGS).read_bytes())


def save_record(path: Path, record: object, indent: int | None = None) -> None:
    """Write a dataclass, or a list or dict of them, as JSON."""
    path.write_text(json.dumps(record, indent=indent, default=asdict))


def load_record(path: Path, kind: type[T]) -> T:
    """Read a JSON file as the given type. Keys that the type lacks are ignored."""
    return TypeAdapter(kind).validate_python(json.loads(path.read_bytes()))


def as_row(record: "DataclassInstance") -> Row:
    """Flatten a record, in the order of its fields.

    A field that has a default is optional, and gets no column while it is None.
    """
    row: Row = {}
    for field in fields(record):
        value = getattr(record, field.name)
        if value is not None or field.default is MISSING:
            row |= columns(field.name, value)
    return row


def columns(name: str, value: object) -> Row:
    """Spread one field over columns.

    The first field of a nested record takes the name itself, and the others add their own to it.
    So an `Interval` named `online` gives `online`, `online_low` and `online_high`.
    """
    if not is_dataclass(value):
        return {name: value}
    first, *others = fields(value)
    row = columns(name, getattr(value, first.name))
    for field in others:
        row |= columns(f"{name}_{field.name}", getattr(value, field.name))
    return row


def plus_minus(figure: "DataclassInstance | None", scale: float = 1, digits: int = 3) -> str:
    """Write a record that has a `value`, a `low` and a `high` as in `0.435 ± 0.004`."""
    return with_interval(columns("figure", figure), "figure", scale, digits)


def in_percent(interval: Interval | None) -> Interval | None:
    """Turn an interval of a fraction into one of a percentage."""
    if interval is None:
        return None
    return Interval(100 * interval.value, 100 * interval.low, 100 * interval.high)


def finite(value: float | None) -> float | None:
    """Return the value, or None for an infinite or undefined one, which JSON cannot hold."""
    if value is None or not math.isfinite(value):
        return None
    return value
