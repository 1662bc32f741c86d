"""A simulated Redis, and the compiled loop that sends it a trace.

For each event the server expires keys, makes room, and then runs the command. Its victims are
chosen by a policy file, by one of Redis's own policies, or by Belady's.
"""

from typing import Any, NamedTuple

import numpy as np

from harvest.core.compiled import hot, inlined
from harvest.eviction.policy import interpreter, state
from harvest.eviction.policy.intrinsics import prefetch
from harvest.eviction.policy.records import Record
from harvest.eviction.policy.reuse import INPUTS
from harvest.eviction.sim import belady, stock
from harvest.eviction.sim.keyspace import ALL, VOLATILE, Keyspace, any_key, draw, holds, join, leave
from harvest.eviction.trace.requests import READ, REMOVE, SET_TTL, UNFILLED, WRITE

POLICY_FILE, STOCK, BELADY = range(3)
NOT_YET = -1

# A key's records are fetched from memory this many events before they are needed.
LOOK_AHEAD = 12
# Ten times a second, Redis tests 20 keys for expiry, and goes on while over a tenth had expired.
EXPIRY_CYCLES_A_SECOND = 10
EXPIRY_SAMPLES = 20
EXPIRED_TOLERATED = 2
MOST_CYCLES_AT_ONCE = 3

STATUS = np.dtype(
    [
        ("evictor", "i8"),  # POLICY_FILE, STOCK or BELADY
        ("room", "i8"),  # the bytes that keys may take
        ("is_strict", "?"),  # whether room is made before a write, and not after it
        ("remembered_bytes", "i8"),  # for each absent key that a policy file remembers
        ("volatile_bytes", "i8"),  # for each deadline
        ("full_at", "i8"),  # the row of the first eviction, or NOT_YET
        ("expiry_cycle", "i8"),  # the last one that ran
    ],
    align=True,
)


class Server(NamedTuple):
    """A server has the state of all three kinds of evictor, and uses one."""

    status: Record
    space: Keyspace
    cache: state.Cache
    stock: Record
    oracle: belady.Oracle


class Commands(NamedTuple):
    """These are a trace's columns, with the bytes that each row's key would be charged."""

    event: np.ndarray
    key: np.ndarray
    size: np.ndarray
    charge: np.ndarray
    time: np.ndarray
    ttl: np.ndarray


@hot
def serve(
    server: Server, commands: Commands, hits: np.ndarray, watch: np.ndarray, inputs: np.ndarray
) -> None:
    """Run every command, and fill in `hits` for the reads.

    `inputs` gets what a reuse model saw at the rows in `watch`, which ends with one past the last.
    """
    reads = 0
    watched = 0
    for row in range(len(commands.event)):
        soon = commands.key[min(row + LOOK_AHEAD, len(commands.key) - 1)]
        prefetch(server.space.held, soon)
        prefetch(server.cache.keys, soon if server.status.evictor == POLICY_FILE else 0)

        if server.space.totals.counts[VOLATILE]:
            _run_expiry_cycles(server, commands.time[row])
        was_present = _run_command(server, commands, row)

        if commands.event[row] == READ:
            hits[reads] = was_present
            reads += 1
        if row == watch[watched]:
            for index in range(INPUTS):
                inputs[watched, index] = server.cache.state.model.inputs[index]
            watched += 1


@inlined
def _run_command(server: Server, commands: Commands, row: int) -> bool:
    """Run one command, and tell whether it found its key."""
    space = server.space
    evictor = server.status.evictor
    event = commands.event[row]
    now = commands.time[row]
    # numba need not test an unsigned index for a minus sign.
    key: Any = np.uint32(commands.key[row])

    if event == REMOVE or 0 < space.held[key].deadline < now:
        _drop(server, key)

    fills_a_miss = event == READ and commands.size[row] != UNFILLED
    will_store = event == WRITE or (fills_a_miss and not holds(space, ALL, key))
    has_room = _make_room(server, key, commands.charge[row], will_store, row, now)

    # Making room may have evicted this very key.
    is_present = holds(space, ALL, key)
    stores = has_room and (event == WRITE or (fills_a_miss and not is_present))
    if event == READ and evictor == POLICY_FILE:
        state.read(server.cache, key)
    if stores:
        _store(server, key, commands.size[row], commands.charge[row])
    if stores or (is_present and event == SET_TTL):
        _set_lifetime(space, key, commands.ttl[row], now)

    if stores or is_present:
        if evictor == STOCK:
            stock.touch(server.stock, space, key, now, not is_present)
        elif evictor == BELADY:
            belady.touch(server.oracle, space, key, row)
    return is_present


@inlined
def _make_room(
    server: Server, key: int, charge: int, will_store: bool, row: int, now: float
) -> bool:
    """Evict until the server is within its limit, and tell whether it would accept a write.

    Redis evicts before each command, and so can be over its limit by one write. Under a strict
    capacity, that write's room is made first.
    """
    status = server.status
    counts_write = will_store and status.is_strict
    if counts_write and charge > status.room:
        _drop(server, key)
        return False
    while True:
        growth = charge - server.space.held[key].charge if counts_write else 0
        if _used_bytes(server) + growth <= status.room:
            return True
        if server.space.totals.counts[server.stock.group] == 0:
            return False
        _evict(server, row, now)


@inlined
def _used_bytes(server: Server) -> int:
    totals = server.space.totals
    deadlines = server.status.volatile_bytes * totals.counts[VOLATILE]
    remembered = server.status.remembered_bytes * server.cache.state.absent
    return int(totals.bytes + deadlines + remembered)


@inlined
def _evict(server: Server, row: int, now: float) -> None:
    status = server.status
    space = server.space
    if status.full_at == NOT_YET:
        status.full_at = row
    if status.evictor == POLICY_FILE:
        draws = (0.0, 0.0, 0.0)
        if not server.cache.state.sweeps:
            draws = (draw(space), draw(space), draw(space))
        victim = interpreter.choose(server.cache, *draws)[0]
    elif status.evictor == STOCK:
        victim = stock.choose(server.stock, space, now)
    else:
        victim = belady.choose(server.oracle, space, row)
    key: Any = np.uint32(victim)
    _drop(server, key)


@inlined
def _store(server: Server, key: int, size: int, charge: int) -> None:
    space = server.space
    join(space, ALL, key)
    space.totals.bytes += charge - space.held[key].charge
    space.held[key].charge = charge
    if server.status.evictor == POLICY_FILE:
        state.write(server.cache, key, size)


@inlined
def _set_lifetime(space: Keyspace, key: int, ttl: float, now: float) -> None:
    if ttl:
        space.held[key].deadline = now + ttl
        join(space, VOLATILE, key)
    else:
        space.held[key].deadline = 0
        leave(space, VOLATILE, key)


@inlined
def _drop(server: Server, key: int) -> None:
    space = server.space
    held = space.held[key]
    leave(space, ALL, key)
    leave(space, VOLATILE, key)
    space.totals.bytes -= held.charge
    held.charge = 0
    held.deadline = 0
    if server.status.evictor == POLICY_FILE:
        state.remove(server.cache, key)


@inlined
def _run_expiry_cycles(server: Server, now: float) -> None:
    """Run the cycles that have come due, in which Redis reclaims keys that nobody reads."""
    space = server.space
    cycle = int(now * EXPIRY_CYCLES_A_SECOND)
    cycles_due = min(cycle - server.status.expiry_cycle, MOST_CYCLES_AT_ONCE)
    server.status.expiry_cycle = cycle
    for _ in range(cycles_due):
        expired = EXPIRY_SAMPLES
        while expired > EXPIRED_TOLERATED:
            expired = 0
            for _ in range(min(EXPIRY_SAMPLES, space.totals.counts[VOLATILE])):
                key = any_key(space, VOLATILE)
                if space.held[key].deadline < now:
                    _drop(server, key)
                    expired += 1
