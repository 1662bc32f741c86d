"""Replays a trace in a cache of some size, under any eviction policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from harvest.core.compiled import hot, inlined
from harvest.core.parallel import Spread
from harvest.eviction.policy import interpreter as eviction
from harvest.eviction.policy.catalogue import RANDOM_EVICTION
from harvest.eviction.policy.format import EvictionPolicy
from harvest.eviction.policy.layers import prefetch
from harvest.eviction.policy.reuse import INPUTS, Record
from harvest.eviction.sim import belady, stock
from harvest.eviction.sim.keyspace import (
    ALL,
    VOLATILE,
    Keyspace,
    any_key,
    draw,
    holds,
    join,
    leave,
    new_keyspace,
)
from harvest.eviction.sim.memory import REMEMBERED_RECORD, TABLE_ENTRY, Memory
from harvest.eviction.trace.requests import READ, REMOVE, SET_TTL, UNFILLED, WRITE, Trace

# A policy file, `belady`, or the name of a stock policy.
Evictor = EvictionPolicy | str

# Each thread has its own record of every key.
MOST_THREADS = 4
# A key's records are fetched from memory this many events before they are needed.
LOOK_AHEAD = 12

_FILE, _STOCK, _BELADY = range(3)
# Ten times a second, Redis tests 20 keys for expiry, and goes on while over a tenth had expired.
EXPIRY_CYCLES, EXPIRY_SAMPLES, EXPIRY_TOLERATED = 10, 20, 2
MOST_CYCLES_AT_ONCE = 3

_SERVER = np.dtype(
    [(name, "i8") for name in ("kind", "room", "remembered", "volatile", "strict", "full_at")]
)


class _Server(NamedTuple):
    settings: Record
    space: Keyspace
    cache: eviction.Cache
    stock: Record
    oracle: belady.Oracle


@dataclass(frozen=True)
class Outcome:
    """`hits` has a row for each read. `full_at` counts the events before the first eviction.

    `inputs` are what a reuse model saw at the rows that were watched.
    """

    hits: np.ndarray
    full_at: int | None
    resident: int
    remembered: int
    inputs: np.ndarray


class Replay:
    """One trace, to be run many times. Runs may share it between threads."""

    def __init__(self, trace: Trace, memory: Memory, config: stock.Config, seed: int) -> None:
        self.trace, self.memory, self.config, self.seed = trace, memory, config, seed
        self._spread = Spread(self._run_scaled, MOST_THREADS)

    @cached_property
    def stock_charges(self) -> np.ndarray:
        return self.memory.charges(self.trace, module=False)

    @cached_property
    def module_charges(self) -> np.ndarray:
        return self.memory.charges(self.trace, module=True)

    @cached_property
    def _future(self) -> belady.Oracle:
        return belady.new_oracle(self.trace, self.stock_charges)

    def head(self, rows: int) -> "Replay":
        if rows >= len(self.trace):
            return self
        return Replay(self.trace.head(rows), self.memory, self.config, self.seed)

    def run_all(self, runs: Sequence[tuple[Evictor, float]]) -> list[Outcome]:
        """Each policy at its scale, side by side."""
        return list(self._spread(runs))

    @property
    def side_by_side(self) -> int:
        """How many runs take no longer than one."""
        return self._spread.width

    def _run_scaled(self, run: tuple[Evictor, float]) -> Outcome:
        return self.run(*run)

    def run(self, policy: Evictor, scale: float = 1, watch: np.ndarray | None = None) -> Outcome:
        """With `scale` times the room. `watch` lists rows, in order."""
        trace, server = self.trace, self._server(policy, self.memory.scaled(scale))
        charges = self.stock_charges if isinstance(policy, str) else self.module_charges
        watch = np.append([] if watch is None else watch, len(trace)).astype(np.int64)
        hits, inputs = np.zeros(len(trace.reads), bool), np.zeros((len(watch), INPUTS), np.float32)
        columns = trace.event, trace.key, trace.size, charges, trace.time, trace.ttl
        _run(server, *columns, hits, watch, inputs)
        full_at = int(server.settings["full_at"])
        return Outcome(
            hits,
            None if full_at < 0 else full_at,
            int(server.space.totals["counts"][ALL]),
            int(server.cache.state["absent"]),
            inputs[:-1],
        )

    def _server(self, policy: Evictor, memory: Memory) -> _Server:
        keys, settings = self.trace.keys, np.zeros(1, _SERVER)[0]
        cache, name, oracle = eviction.new_cache(RANDOM_EVICTION, 0), "random", belady.BLIND
        if isinstance(policy, EvictionPolicy):
            settings["kind"], cache = _FILE, eviction.new_cache(policy, keys)
            settings["remembered"] = REMEMBERED_RECORD * memory.counts_metadata
        elif policy == "belady":
            settings["kind"], oracle = _BELADY, belady.restarted(self._future)
        else:
            settings["kind"], name = _STOCK, policy
        settings["room"], settings["full_at"] = memory.room(settings["kind"] == _FILE), -1
        settings["volatile"], settings["strict"] = (
            TABLE_ENTRY * memory.as_redis,
            not memory.as_redis,
        )
        space = new_keyspace(keys, self.seed, samples_all=settings["kind"] == _STOCK)
        return _Server(
            settings, space, cache, stock.new_stock(name, self.config, self.trace.start), oracle
        )


@hot
def _run(
    server: _Server,
    events: np.ndarray,
    keys: np.ndarray,
    sizes: np.ndarray,
    charges: np.ndarray,
    times: np.ndarray,
    ttls: np.ndarray,
    hits: np.ndarray,
    watch: np.ndarray,
    inputs: np.ndarray,
) -> None:
    settings, space = server.settings, server.space
    reads = watched = cycle = 0
    for row in range(len(events)):
        # numba need not test an unsigned index for a minus sign.
        key: Any = np.uint32(keys[row])
        event, now = events[row], times[row]
        held, soon = space.held[key], keys[min(row + LOOK_AHEAD, len(keys) - 1)]
        prefetch(space.held, soon)
        prefetch(server.cache.keys, soon if settings.kind == _FILE else 0)
        if space.totals.counts[VOLATILE]:
            for _ in range(min(int(now * EXPIRY_CYCLES) - cycle, MOST_CYCLES_AT_ONCE)):
                _expire_some(server, now)
            cycle = int(now * EXPIRY_CYCLES)
        if event == REMOVE or 0 < held.deadline < now:
            _drop(server, key)

        # Redis evicts before each command, and so can be over its limit by one write. Under a
        # strict capacity, the write's room is made first.
        fills = event == READ and sizes[row] != UNFILLED
        stores = event == WRITE or (fills and not holds(space, ALL, key))
        early = stores and settings.strict
        fits = not early or charges[row] <= settings.room
        if not fits:
            _drop(server, key)
        while fits and _used(server) + early * (charges[row] - held.charge) > settings.room:
            fits = _evict(server, row, now)

        present = holds(space, ALL, key)
        if event == READ:
            hits[reads] = present
            reads += 1
            if settings.kind == _FILE:
                eviction.read(server.cache, key)
        stores = fits and (event == WRITE or (fills and not present))
        if stores:
            join(space, ALL, key)
            space.totals.bytes += charges[row] - held.charge
            held.charge = charges[row]
            if settings.kind == _FILE:
                eviction.write(server.cache, key, sizes[row])
        if stores or (present and event == SET_TTL):
            held.deadline = now + ttls[row] if ttls[row] else 0
            if ttls[row]:
                join(space, VOLATILE, key)
            else:
                leave(space, VOLATILE, key)
        if settings.kind == _STOCK and (stores or present):
            stock.touch(server.stock, space, key, now, not present)
        if settings.kind == _BELADY and (stores or present):
            belady.touch(server.oracle, space, key, row)
        if row == watch[watched]:
            for index in range(INPUTS):
                inputs[watched, index] = server.cache.state.model.inputs[index]
            watched += 1


@inlined
def _used(server: _Server) -> int:
    settings, totals = server.settings, server.space.totals
    remembered = settings.remembered * server.cache.state.absent
    return int(totals.bytes + settings.volatile * totals.counts[VOLATILE] + remembered)


@inlined
def _evict(server: _Server, row: int, now: float) -> bool:
    """False if no key may go, when Redis refuses writes."""
    settings, space = server.settings, server.space
    if space.totals.counts[server.stock.group] == 0:
        return False
    if settings.full_at < 0:
        settings.full_at = row
    if settings.kind == _FILE:
        draws = (0.0, 0.0, 0.0)
        if not server.cache.state.sweeps:
            draws = draw(space), draw(space), draw(space)
        victim = eviction.choose(server.cache, *draws)[0]
    elif settings.kind == _STOCK:
        victim = stock.choose(server.stock, space, now)
    else:
        victim = belady.choose(server.oracle, space, row)
    key: Any = np.uint32(victim)
    _drop(server, key)
    return True


@inlined
def _drop(server: _Server, key: int) -> None:
    space, held = server.space, server.space.held[key]
    leave(space, ALL, key)
    leave(space, VOLATILE, key)
    space.totals.bytes -= held.charge
    held.charge = held.deadline = 0
    if server.settings.kind == _FILE:
        eviction.remove(server.cache, key)


@inlined
def _expire_some(server: _Server, now: float) -> None:
    space, expired = server.space, EXPIRY_SAMPLES
    while expired > EXPIRY_TOLERATED:
        expired = 0
        for _ in range(min(EXPIRY_SAMPLES, space.totals.counts[VOLATILE])):
            key = any_key(space, VOLATILE)
            if space.held[key].deadline < now:
                _drop(server, key)
                expired += 1
