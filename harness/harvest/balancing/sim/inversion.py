"""Runs a server backwards: from when its requests came and left, to their loads and their work."""

import numpy as np

from harvest.balancing.sim.models import ServerModel, has_free_worker, slowdown, uncrowded_work
from harvest.core.arrays import Floats
from harvest.core.compiled import compiled

# Past this many, sorting by insertion gives way to a merge sort.
MOVES_PER_REQUEST = 30


@compiled
def loads_seen(start: Floats, end: Floats) -> tuple[np.ndarray, np.ndarray]:
    """How many others were open as each request came, and as it left. `start` is in order."""
    count = len(start)
    on_arrival = np.zeros(count, np.int64)
    on_leaving = np.zeros(count, np.int64)
    came = 0
    for left, request in enumerate(_in_order_of(end)):
        while came < count and start[came] <= end[request]:
            on_arrival[came] = came - left
            came += 1
        on_leaving[request] = came - left - 1
    return on_arrival, on_leaving


def invert(model: ServerModel, start: Floats, end: Floats) -> Floats:
    """The work that explains each request's times under the model. `start` is in order.

    A request that left before the model would have let it begin gets none.
    """
    # numba would compile once more for each mix of whole numbers among the parameters.
    return _invert(ServerModel(*map(float, model)), start, end)


@compiled
def _invert(model: ServerModel, start: Floats, end: Floats) -> Floats:
    count = len(start)
    by_end = _in_order_of(end)
    work = np.zeros(count)
    load = np.zeros(count)
    has_left = np.zeros(count, np.bool_)
    # The server's clock: the work that each active request has received since it was last idle.
    served = 0.0
    served_at_start = np.full(count, np.nan)
    came = left = next_in_queue = active = 0
    now = 0.0
    while left < count:
        leaving = by_end[left]
        is_arrival = came < count and start[came] <= end[leaving]
        before = now
        now = start[came] if is_arrival else end[leaving]
        served = served + (now - before) / slowdown(model, active) if active else 0.0
        if is_arrival:
            load[came] = came - left
            came += 1
        else:
            left += 1
            has_left[leaving] = True
            if not np.isnan(served_at_start[leaving]):
                active -= 1
                received = served - served_at_start[leaving]
                work[leaving] = uncrowded_work(model, received, load[leaving])
        while next_in_queue < came and has_free_worker(model, active):
            if not has_left[next_in_queue]:
                served_at_start[next_in_queue] = served
                active += 1
            next_in_queue += 1
    return work


@compiled
def _in_order_of(end: Floats) -> np.ndarray:
    """Requests end nearly in the order in which they came, so as a rule insertion sorts best."""
    order = np.arange(len(end))
    moves = 0
    for request in range(1, len(end)):
        place = request
        while place > 0 and end[order[place - 1]] > end[request]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = request
        moves += request - place
        if moves > MOVES_PER_REQUEST * len(end):
            return np.argsort(end, kind="mergesort")
    return order
