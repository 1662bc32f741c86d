"""How much room a cache has, and what each key takes of it."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from harvest.core.errors import InputError
from harvest.eviction.trace.requests import Trace

# Bytes in Redis 7 on 64 bits. The first is used_memory of an empty server with a few clients.
EMPTY_SERVER = 1_000_000
# A hash table's entry comes with one to two buckets.
TABLE_ENTRY = 24 + 12
OBJECT = 16
# A value up to this long shares its object's allocation, with a header and a final zero.
LONGEST_EMBEDDED = 44
EMBEDDED_EXTRA = 3 + 1
# A string's header grows at each of these lengths.
STRING_LENGTHS = (32, 256, 65536)
STRING_HEADERS = np.array([1, 3, 5, 9], np.int32)

# Bytes in the module. Each record comes with a bucket.
RESIDENT_RECORD = 56 + 4
REMEMBERED_RECORD = 36 + 4
NAME_HEADER = 5
MODULE_FIXED = 60_000
# The share of maxmemory at which the module evicts.
MODULE_FILLS = 0.999

MOST_BYTES = 2**60
# As in redis.conf, where 1m is 1000² and 1mb is 1024².
_UNITS = {
    "": 1, "b": 1,
    "k": 1000**1, "kb": 1024**1, "kib": 1024**1,
    "m": 1000**2, "mb": 1024**2, "mib": 1024**2,
    "g": 1000**3, "gb": 1024**3, "gib": 1024**3,
    "t": 1000**4, "tb": 1024**4, "tib": 1024**4,
}  # fmt: skip
_AMOUNT = re.compile(r"(?P<number>[0-9]+\.?[0-9]*(?:e\+?[0-9]{1,2})?) ?(?P<unit>[a-z]*)")


def parse_bytes(option: str, value: int | float | str) -> int:
    """Read an amount of memory as redis.conf spells it."""
    found = _AMOUNT.fullmatch(str(value).lower().strip())
    if found and found["unit"] in _UNITS:
        count = float(found["number"]) * _UNITS[found["unit"]]
        if count <= MOST_BYTES:
            return round(count)
    raise InputError(f"{option} is {value!r}. Give bytes, as in 500000, 64mb or 2gb.")


@dataclass(frozen=True)
class Memory:
    """A cache's memory. Its `size` is a capacity for the sizes in the trace, or a maxmemory.

    A maxmemory is counted `as_redis` counts it, and has a `reserved` part that holds no keys.
    If it `counts_metadata`, a policy file also pays for the module's records.
    """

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
        """Check the user's options."""
        if capacity is not None and maxmemory is None and reserved is None:
            memory = cls(parse_bytes("--capacity", capacity))
        elif maxmemory is not None and capacity is None:
            memory = cls(
                size=parse_bytes("--maxmemory", maxmemory),
                as_redis=True,
                reserved=EMPTY_SERVER if reserved is None else parse_bytes("--reserved", reserved),
                counts_metadata=count_metadata,
            )
        else:
            raise InputError(
                "Give either --capacity, which counts the sizes in the trace, or --maxmemory, "
                "which adds Redis's overheads and goes with --reserved."
            )
        if memory.room(module=True) <= 0:
            problem = f"{memory.size:,} bytes leave no room for keys"
            if memory.as_redis:
                problem += f" once Redis has taken {memory.reserved:,} for itself"
            raise InputError(f"{problem}. Give more.")
        return memory

    def scaled(self, factor: float) -> Self:
        """Return a memory with that many times the room for keys."""
        return replace(self, size=self.reserved + round((self.size - self.reserved) * factor))

    def room(self, module: bool) -> int:
        """Return the bytes that keys may take, with or without the module."""
        if module and self.counts_metadata:
            return int(self.size * MODULE_FILLS) - self.reserved - MODULE_FIXED
        return self.size - self.reserved

    def charges(self, trace: Trace, module: bool) -> np.ndarray:
        """Return the bytes that each row's key would take, with or without the module."""
        size = np.maximum(trace.size, 0)
        if not self.as_redis:
            return np.asarray(size)
        per_key = TABLE_ENTRY + _string_bytes(trace.key_size)
        if module and self.counts_metadata:
            per_key += resident_metadata(trace.key_size)
        return np.asarray(_value_bytes(size) + per_key[trace.key], np.int32)


def resident_metadata(key_size: np.ndarray) -> np.ndarray:
    """Return the bytes that the module keeps for resident keys with names of these lengths."""
    return np.asarray(RESIDENT_RECORD + _allocated(NAME_HEADER + key_size))


def _value_bytes(length: np.ndarray) -> np.ndarray:
    embedded = _allocated(OBJECT + EMBEDDED_EXTRA + length)
    apart = OBJECT + _string_bytes(length)
    return np.asarray(np.where(length <= LONGEST_EMBEDDED, embedded, apart))


def _string_bytes(length: np.ndarray) -> np.ndarray:
    header = STRING_HEADERS[np.searchsorted(STRING_LENGTHS, length, "right")]
    return np.asarray(_allocated(header + length + 1))


def _allocated(wanted: np.ndarray) -> np.ndarray:
    """Round up as jemalloc does. It has four sizes to each doubling, at least 8 bytes apart."""
    bits = np.frexp(wanted - 1)[1]
    step = np.maximum(1 << np.maximum(bits - 3, 0), 8)
    return np.asarray((wanted + step - 1) & -step)
