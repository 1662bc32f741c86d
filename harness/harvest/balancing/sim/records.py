"""Tables of records, whose fields compiled code and Python both reach by name.

A record's fields are declared as a class, for readers and for the type checker. The table is a
NumPy structured array, so in compiled code a record is one pointer, with no reference to count.
"""

from typing import TYPE_CHECKING, Protocol, TypeVar, cast

import numpy as np

from harvest.core.arrays import Floats
from harvest.core.compiled import inlined

R = TypeVar("R")

if TYPE_CHECKING:
    Index = int
else:
    # A field that is small and has no sign.
    Index = np.uint32

_DTYPES: dict[type, np.dtype] = {}


class Table(Protocol[R]):
    """Records in a row, or in rows and columns.

    Indexing gives the record itself, so setting one of its fields changes the table. Assigning a
    record to an index copies it there.
    """

    def __getitem__(self, place: int | tuple[int, int], /) -> R: ...

    def __setitem__(self, place: int | tuple[int, int], record: R, /) -> None: ...

    def __len__(self) -> int: ...


def table(record: type[R], *shape: int, **values: float) -> Table[R]:
    """Make a table. The fields that are given no value are 0 or False."""
    records = np.zeros(shape, _dtype(record))
    for field, value in values.items():
        records[field] = value
    return cast(Table[R], records)


def blank_table(record: type[R], *shape: int) -> Table[R]:
    """Make room for records that are written before they are read. Unused rows cost nothing."""
    return cast(Table[R], np.empty(shape, _dtype(record)))


def as_table(record: type[R], rows: Floats) -> Table[R]:
    """See each row of a matrix as a record, all of whose fields are floats."""
    return cast(Table[R], np.ascontiguousarray(rows, float).view(_dtype(record))[:, 0])


@inlined
def index(number: int) -> int:
    """Vouch that a number is not negative, which spares numba a test wherever it is an index."""
    return max(number, 0)


def _dtype(record: type) -> np.dtype:
    # numba recognises a table quickly only if it meets the very same dtype again.
    if record not in _DTYPES:
        fields = np.dtype(list(record.__annotations__.items()), align=True)
        _DTYPES[record] = np.dtype((np.record, fields))
    return _DTYPES[record]
