"""How a server responds to load, and how to undo that response to find each request's own work."""

from typing import NamedTuple

import numpy as np

from harvest.core.arrays import Floats
from harvest.core.compiled import compiled, inlined

UNLIMITED = 1e9
MOVES_PER_REQUEST = 30


class ServerModel(NamedTuple):
    """Requests queue for `workers`. Each active one past `cores` slows them all by `share`.

    With x = (requests open at arrival − `knee`) ** `power`, work grows by the fraction
    `gain` × x and the seconds `delay` × x. Load past the `ceiling` adds no more.
    """

    workers: float = UNLIMITED
    cores: float = UNLIMITED
    share: float = 0.0
    knee: float = 0.0
    power: float = 1.0
    gain: float = 0.0
    delay: float = 0.0
    ceiling: float = UNLIMITED

    @property
    def family(self) -> str:
        if self.gain or self.delay:
            return "crowding"
        return "sharing" if self.share and self.workers == UNLIMITED else "pool"

    @property
    def limit(self) -> float:
        """The load from which the server falls behind in step with it, if there is one."""
        return (
            np.inf
            if self.power > 1
            else self.knee
            if self.family == "crowding"
            else min(self.workers, self.cores)
        )

    def having(self, name: str, value: float) -> "ServerModel":
        return self._replace(**{name: float(value)})

    def describe(self, peak: int) -> str:
        """`peak` is the most requests that the log shows open at once."""
        if self.gain or self.delay:
            growth = "linear" if self.power == 1 else "quadratic"
            return f"{growth} in open connections" + (f" past {self.knee:.0f}" if self.knee else "")
        if min(self.workers, self.cores) >= peak:
            return "no limit seen"
        if self.family == "sharing":
            partial = "partial " if self.share * self.cores < 0.99 else ""
            return f"{partial}sharing of {self.cores:.0f} core(s)"
        return f"a pool of {self.workers:.0f} worker(s)"


WORKERS, CORES, SHARE, KNEE, POWER, GAIN, DELAY, CEILING = range(8)


@inlined
def slowdown(cores: float, share: float, active: float) -> float:
    return 1 + share * max(0.0, active - cores)


@inlined
def excess(knee: float, power: float, ceiling: float, load: float) -> float:
    beyond = max(0.0, min(load, ceiling) - knee)
    return beyond if power == 1 else beyond * beyond


@compiled
def _by_end(end: Floats) -> np.ndarray:
    """Requests end nearly in the order in which they came, so as a rule insertion sorts best."""
    order, moves = np.arange(len(end)), 0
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


@compiled
def loads_seen(start: Floats, end: Floats) -> tuple[np.ndarray, np.ndarray]:
    """How many others were open as each request came, and as it left. `start` is in order."""
    count, by_end = len(start), _by_end(end)
    on_arrival, on_leaving = np.zeros(count, np.int64), np.zeros(count, np.int64)
    came = 0
    for left in range(count):
        request = by_end[left]
        while came < count and start[came] <= end[request]:
            on_arrival[came] = came - left
            came += 1
        on_leaving[request] = came - left - 1
    return on_arrival, on_leaving


@compiled
def invert(model: Floats, start: Floats, end: Floats) -> Floats:
    """The work that explains each request's times under the model. `start` is in order.

    A request that left before the model would have let it begin gets none.
    """
    count, by_end = len(start), _by_end(end)
    work, began_at, load = np.zeros(count), np.full(count, np.nan), np.zeros(count)
    gone = np.zeros(count, np.bool_)
    came = left = waiting = active = 0
    now = served = 0.0
    while left < count:
        arrives = came < count and start[came] <= end[by_end[left]]
        then, now = now, start[came] if arrives else end[by_end[left]]
        # What each active request has received since the server was last idle.
        served = (
            served + (now - then) / slowdown(model[CORES], model[SHARE], active) if active else 0.0
        )
        if arrives:
            load[came] = came - left
            came += 1
        else:
            request = by_end[left]
            left += 1
            gone[request] = True
            if not np.isnan(began_at[request]):
                active -= 1
                crowd = excess(model[KNEE], model[POWER], model[CEILING], load[request])
                received = served - began_at[request]
                work[request] = (received - model[DELAY] * crowd) / (1 + model[GAIN] * crowd)
        while waiting < came and active < model[WORKERS]:
            if not gone[waiting]:
                began_at[waiting] = served
                active += 1
            waiting += 1
    return work
