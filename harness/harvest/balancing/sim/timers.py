"""The moments at which open attempts will fail, unless they are answered first.

A request has one timer at most. The timers form a binary heap that knows each request's place in
it, so an answer cancels its timer at once, and the heap never outgrows the open requests.
"""

from typing import NamedTuple

import numpy as np

from harvest.balancing.sim.records import Table, blank_table, table
from harvest.core.compiled import inlined

# The heap's root is at 1, so that a place of 0 can mean that a request has no timer.
_UNSET = 0
_ROOT = 1


class Timer:
    due: float
    request: int
    ending: int


class _Size:
    count: int


class Timers(NamedTuple):
    heap: Table[Timer]
    # By request.
    places: np.ndarray
    size: _Size


def no_timers(requests: int) -> Timers:
    return Timers(
        heap=blank_table(Timer, _ROOT + requests),
        places=np.zeros(requests, np.int64),
        size=table(_Size, 1)[0],
    )


@inlined
def next_due(timers: Timers) -> float:
    return timers.heap[_ROOT].due if timers.size.count else np.inf


@inlined
def earliest(timers: Timers) -> tuple[int, int]:
    """The request whose timer is due first, and how its attempt ends then."""
    timer = timers.heap[_ROOT]
    return timer.request, timer.ending


@inlined
def set_timer(timers: Timers, request: int, due: float, ending: int) -> None:
    """Give a timer to a request that has none."""
    timers.size.count += 1
    _settle(timers, timers.size.count, request, due, ending)


@inlined
def cancel_timer(timers: Timers, request: int) -> None:
    """Remove a request's timer, if it has one."""
    if timers.size.count == 0 or timers.places[request] == _UNSET:
        return
    hole = timers.places[request]
    timers.places[request] = _UNSET
    last = timers.heap[timers.size.count]
    timers.size.count -= 1
    if last.request != request:
        _settle(timers, hole, last.request, last.due, last.ending)


@inlined
def _settle(timers: Timers, hole: int, request: int, due: float, ending: int) -> None:
    """Move a hole in the heap up or down to where this timer belongs, and put the timer there."""
    heap = timers.heap
    while hole > _ROOT and not _is_before(heap[hole // 2], due, request):
        heap[hole] = heap[hole // 2]
        timers.places[heap[hole].request] = hole
        hole //= 2
    while 2 * hole <= timers.size.count:
        child = 2 * hole
        left = heap[child]
        if child < timers.size.count and _is_before(heap[child + 1], left.due, left.request):
            child += 1
        if not _is_before(heap[child], due, request):
            break
        heap[hole] = heap[child]
        timers.places[heap[hole].request] = hole
        hole = child
    timer = heap[hole]
    timer.due = due
    timer.request = request
    timer.ending = ending
    timers.places[request] = hole


@inlined
def _is_before(timer: Timer, due: float, request: int) -> bool:
    """Of two timers that are due together, the older request's goes first."""
    return timer.due < due or (timer.due == due and timer.request < request)
