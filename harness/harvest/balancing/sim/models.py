"""The physics of a server: how it responds to load. Replay, fitting and learning all ask here.

There are three kinds of server, and each has one law:

    pool       a request waits until one of a fixed number of workers is free
    sharing    the active requests share the processor, so each one slows the others
    crowding   a request has more work, the more requests were open when it came

A `ServerModel` holds the parameters of all three. At its defaults a law has no effect, so a model
may also combine them, as a pool does whose workers compete for the processor.

A server's `load` is its open requests: those that are `active` and those that wait. `work` is the
seconds that a request would take alone.
"""

from typing import NamedTuple, TypeVar

import numpy as np

from harvest.core.arrays import Floats
from harvest.core.compiled import inlined

UNLIMITED = 1e9

Load = TypeVar("Load", float, Floats)


class ServerModel(NamedTuple):
    """The parameters of one server's response to load."""

    # Pool.
    workers: float = UNLIMITED
    # Sharing: each active request past `cores` slows them all by the fraction `share`.
    cores: float = UNLIMITED
    share: float = 0.0
    # Crowding: with x = (load on arrival − `knee`) ** `power`, work grows by the fraction
    # `gain` × x and the seconds `delay` × x. The power is 1 or 2. Load past `ceiling` adds no more.
    knee: float = 0.0
    power: float = 1.0
    gain: float = 0.0
    delay: float = 0.0
    ceiling: float = UNLIMITED

    @property
    def family(self) -> str:
        """The kind of server that it mainly is."""
        if self.gain or self.delay:
            return "crowding"
        if self.share and self.workers == UNLIMITED:
            return "sharing"
        return "pool"

    @property
    def limit(self) -> float:
        """The load from which the server falls behind in step with it, if there is one."""
        if self.power > 1:
            return np.inf
        if self.family == "crowding":
            return self.knee
        return min(self.workers, self.cores)

    @property
    def capacity(self) -> float:
        """The load at which the first of its laws sets in."""
        return min(self.workers, self.cores, self.knee or np.inf)

    def having(self, name: str, value: float) -> "ServerModel":
        return self._replace(**{name: float(value)})

    def describe(self, peak: int) -> str:
        """Say it in words. `peak` is the most requests that the log shows open at once."""
        if self.family == "crowding":
            growth = "linear" if self.power == 1 else "quadratic"
            past = f" past {self.knee:.0f}" if self.knee else ""
            return f"{growth} in open connections{past}"
        if min(self.workers, self.cores) >= peak:
            return "no limit seen"
        if self.family == "sharing":
            partial = "partial " if self.share * self.cores < 0.99 else ""
            return f"{partial}sharing of {self.cores:.0f} core(s)"
        return f"a pool of {self.workers:.0f} worker(s)"


# Pool


@inlined
def has_free_worker(model: ServerModel, active: int) -> bool:
    return active < model.workers


def service_start(model: ServerModel, start: Floats, end: Floats, work: Floats) -> Floats:
    """When requests that were open from `start` to `end` stopped waiting for a worker."""
    if model.family == "pool":
        return np.maximum(end - work, start)
    return start


# Sharing


@inlined
def slowdown(model: ServerModel, active: float) -> float:
    """The seconds that one second of work takes, while this many requests are active."""
    return 1 + model.share * _past_cores(model, active)


@inlined
def _past_cores(model: ServerModel, active: Load) -> Load:
    past_cores: Load = np.maximum(active - model.cores, 0.0)
    return past_cores


# Crowding


@inlined
def crowded_work(model: ServerModel, work: float, load: float) -> float:
    """What a request's work grows to, if it finds this load."""
    crowd = _crowd(model, load)
    return work * (1 + model.gain * crowd) + model.delay * crowd


@inlined
def uncrowded_work(model: ServerModel, work: float, load: float) -> float:
    """The inverse of `crowded_work`."""
    crowd = _crowd(model, load)
    return (work - model.delay * crowd) / (1 + model.gain * crowd)


@inlined
def _crowd(model: ServerModel, load: Load) -> Load:
    past_knee: Load = np.maximum(np.minimum(load, model.ceiling) - model.knee, 0.0)
    return past_knee if model.power == 1 else past_knee * past_knee


# The three together


class Response(NamedTuple):
    """A request is expected to take `stretch` × its work + `wait` seconds."""

    stretch: float
    wait: float


def response(model: ServerModel, load: float, mean_work: float) -> Response:
    """What a request can expect that finds this load, if the load stays as it is."""
    active = min(load + 1, model.workers)
    crowd = _crowd(model, load)
    stretch = slowdown(model, active) * (1 + model.gain * crowd)
    turns_to_wait = (load + 1 - active) / model.workers
    return Response(stretch, turns_to_wait * mean_work * stretch + model.delay * crowd)


def regressor(model: ServerModel, parameter: str, load: Floats) -> Floats:
    """What `share`, `gain` or `delay` is multiplied by, for requests that found these loads."""
    if parameter == "share":
        return _past_cores(model, load + 1)
    return _crowd(model, load)
