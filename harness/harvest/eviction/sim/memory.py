"""How much room a cache has, and what each key takes of it."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from harvest.core.errors import InputError
from harvest.eviction.trace.requests import Trace

# used_memory of an empty server with a few clients.
EMPTY_SERVER = 1_000_000
# Redis 7 on 64 bits. A hash table's entry comes with one to two buckets.
TABLE_ENTRY = 24 + 12
OBJECT = 16
LONGEST_EMBEDDED = 44
# The module: its records and buckets, its fixed part, and the share of maxmemory that it fills.
RESIDENT_RECORD = 56 + 4
REMEMBERED_RECORD = 36 + 4
NAME_HEADER = 5
MODULE_FIXED = 60_000
MODULE_FILLS = 0.999

_UNITS = {"": 1, "b": 1} | {
    letter + ending: base ** (power + 1)
    for power, letter in enumerate("kmgt")
    for ending, base in (("", 1000), ("b", 1024), ("ib", 1024))
}


def parse_bytes(option: str, value: int | float | str) -> int:
    """Units are those of redis.conf: 1m is 1000², and 1mb is 1024²."""
    found = re.fullmatch(
        r"([0-9]+\.?[0-9]*(?:e\+?[0-9]{1,2})?) ?([a-z]*)", str(value).lower().strip()
    )
    if not found or found[2] not in _UNITS or float(found[1]) * _UNITS[found[2]] > 2**60:
        raise InputError(f"{option} is {value!r}. Give bytes, as in 500000, 64mb or 2gb.")
    return round(float(found[1]) * _UNITS[found[2]])


@dataclass(frozen=True)
class Memory:
    """`size` is a capacity for the sizes in the trace or, `as_redis`, a maxmemory."""

    size: int
    as_redis: bool = False
    reserved: int = 0
    counts_metadata: bool = False

    @classmethod
    def of(
        cls,
        capacity: int | str | None,
        maxmemory: int | str | None,
        reserved: int | str | None = None,
        count_metadata: bool = True,
    ) -> Self:
        if capacity is not None and maxmemory is None and reserved is None:
            memory = cls(parse_bytes("--capacity", capacity))
        elif maxmemory is not None and capacity is None:
            fixed = EMPTY_SERVER if reserved is None else parse_bytes("--reserved", reserved)
            memory = cls(parse_bytes("--maxmemory", maxmemory), True, fixed, count_metadata)
        else:
            raise InputError(
                "Give either --capacity, which counts the sizes in the trace, or --maxmemory, "
                "which adds Redis's overheads and goes with --reserved."
            )
        if memory.room(module=True) <= 0:
            raise InputError(
                f"{memory.size:,} bytes leave no room for keys"
                + f" once Redis has taken {memory.reserved:,} for itself" * memory.as_redis
                + ". Give more."
            )
        return memory

    def scaled(self, factor: float) -> Self:
        """With that many times the room for keys."""
        return replace(self, size=self.reserved + round((self.size - self.reserved) * factor))

    def room(self, module: bool) -> int:
        if module and self.counts_metadata:
            return int(self.size * MODULE_FILLS) - self.reserved - MODULE_FIXED
        return self.size - self.reserved

    def charges(self, trace: Trace, module: bool) -> np.ndarray:
        """The bytes that each row's key would take."""
        size = np.maximum(trace.size, 0)
        if not self.as_redis:
            return np.asarray(size)
        per_key = TABLE_ENTRY + _string(trace.key_size)
        if module and self.counts_metadata:
            per_key += resident_metadata(trace.key_size)
        return np.asarray(_value(size) + per_key[trace.key], np.int32)


def resident_metadata(key_size: np.ndarray) -> np.ndarray:
    return np.asarray(RESIDENT_RECORD + _allocated(NAME_HEADER + key_size))


def _allocated(wanted: np.ndarray) -> np.ndarray:
    """jemalloc has four sizes to each doubling, and none closer than 8 bytes."""
    step = np.maximum(1 << np.maximum(np.frexp(wanted - 1)[1] - 3, 0), 8)
    return np.asarray((wanted + step - 1) & -step)


def _string(length: np.ndarray) -> np.ndarray:
    header = np.array([1, 3, 5, 9], np.int32)[np.searchsorted([32, 256, 65536], length, "right")]
    return np.asarray(_allocated(header + length + 1))


def _value(length: np.ndarray) -> np.ndarray:
    embedded = length <= LONGEST_EMBEDDED
    return np.asarray(np.where(embedded, _allocated(OBJECT + 4 + length), OBJECT + _string(length)))
