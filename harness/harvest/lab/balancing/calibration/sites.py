"""A site is an upstream, its Nginx settings and its traffic, all known exactly."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from harvest.core.arrays import Floats
from harvest.lab.balancing.calibration.software import Software

Method = Literal["random", "round_robin", "least_conn", "random_two"]
# Nginx counts a reset against the server and tries another. It passes an error response on.
Fault = Literal["reset", "error"]


class Policy(NamedTuple):
    """One of Nginx's balancing methods, with a weight for each server."""

    method: Method
    weights: tuple[int, ...]


class Spell(NamedTuple):
    """A stretch of time in which a server runs at another `speed`, or fails every request.

    It starts and ends at fractions of the log's length.
    """

    start: float
    end: float
    speed: float = 1.0
    fault: Fault | None = None


class Route(NamedTuple):
    """A class of requests, with its `share` of the traffic and its mean `work` in seconds."""

    request_line: str
    share: float
    work: float


class Database(NamedTuple):
    """A database that all servers query, for a `share` of each request's work."""

    software: Software
    share: float


@dataclass
class Server:
    """One backend. `slowness` multiplies the work of each route."""

    software: Software
    slowness: list[float]
    spells: list[Spell] = field(default_factory=list)
    fault: Fault = "error"
    fault_chance: float = 0.0
    # With this many requests open, it answers any more with an error.
    sheds_at: float = math.inf
    # The chance that a request takes `hiccup_factor` times as long here.
    hiccup_chance: float = 0.0
    hiccup_factor: float = 1.0


@dataclass
class Site:
    """Everything that decides a log. `load` is the traffic over what the logging policy can carry.

    A request's size is lognormal with the deviation `size_spread`. If `sizes_repeat`, it belongs
    to the request. Otherwise it is luck, and is drawn again for every run.
    """

    servers: list[Server]
    routes: list[Route]
    policy: Policy
    load: float
    requests: int
    size_spread: float
    sizes_repeat: bool
    whole_seconds: bool
    # Seconds that an attempt spends on the network, holding nothing at the server.
    wire: float
    # The arrival rate's factor in each of some equal parts of the log.
    rhythm: list[float] = field(default_factory=lambda: [1.0])
    database: Database | None = None
    nginx_workers: int = 1
    max_fails: int = 0
    # Whether the config that Harvest is given says which method wrote the log.
    method_is_known: bool = True
    # The share of clients that leave after about `patience` seconds.
    impatient: float = 0.0
    patience: float = math.inf

    @property
    def addresses(self) -> list[str]:
        return [f"192.0.2.{number}:80" for number in range(1, len(self.servers) + 1)]

    @property
    def mean_work(self) -> float:
        return sum(route.share * route.work for route in self.routes)

    def capacities(self) -> Floats:
        """The requests a second that each server can answer."""
        demand = np.array([route.share * route.work for route in self.routes])
        return np.array([s.software.capacity() / (demand @ s.slowness) for s in self.servers])

    def rate(self) -> float:
        """Requests a second. A policy that is blind to load is bound by its first full server."""
        if self.policy.method in ("least_conn", "random_two"):
            return self.load * float(self.capacities().sum())
        shares = np.array(self.policy.weights) / sum(self.policy.weights)
        return self.load * float((self.capacities() / shares).min())


class Request(NamedTuple):
    """What a client asks for, and how long it will wait."""

    arrival: float
    route: int
    size: float
    patience: float


def draw_traffic(site: Site, random: np.random.Generator) -> list[Request]:
    """Draw Poisson arrivals that follow the site's rhythm."""
    rhythm = np.array(site.rhythm)
    seconds = site.requests / site.rate() / rhythm.mean()
    part = random.choice(len(rhythm), site.requests, p=rhythm / rhythm.sum())
    arrival = np.sort(part + random.random(site.requests)) * seconds / len(rhythm)
    route = random.choice(len(site.routes), site.requests, p=[r.share for r in site.routes])
    size = _draw_sizes(site, random)
    leaves = random.random(site.requests) < site.impatient
    patience = np.where(leaves, site.patience * random.uniform(0.5, 1.5, site.requests), np.inf)
    return list(map(Request, arrival.tolist(), route.tolist(), size, patience.tolist()))


def sent_again(site: Site, traffic: list[Request], random: np.random.Generator) -> list[Request]:
    """The same traffic, as another run would meet it."""
    if site.sizes_repeat:
        return traffic
    sizes = _draw_sizes(site, random)
    return [request._replace(size=size) for request, size in zip(traffic, sizes, strict=True)]


def _draw_sizes(site: Site, random: np.random.Generator) -> list[float]:
    """Sizes have a mean of 1."""
    sizes = random.lognormal(-(site.size_spread**2) / 2, site.size_spread, site.requests)
    return list(sizes.tolist())
