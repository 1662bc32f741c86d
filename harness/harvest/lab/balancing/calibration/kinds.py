"""The kinds of site that the benchmark draws.

To add a kind, write a function that draws a site and mark it `@kind`. Most start from
`ordinary_site`, so that each is met under many policies, loads and clocks.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from numpy.random import Generator

from harvest.lab.balancing.calibration import software
from harvest.lab.balancing.calibration.sites import (
    Database,
    Fault,
    Method,
    Policy,
    Route,
    Server,
    Site,
    Spell,
)

T = TypeVar("T")
DrawSite = Callable[[Generator], Site]
# Takes a server's size, which is about the number of requests that it handles well at once.
MakeSoftware = Callable[[int], software.Software]

KINDS: dict[str, DrawSite] = {}
# Random is the commonest, since it is what an operator is told to log under.
LOGGING_METHODS: tuple[Method, ...] = (
    *("random", "random", "random"),
    *("round_robin", "round_robin"),
    *("least_conn", "least_conn"),
    "random_two",
)
REQUEST_LINES = ("GET /items", "GET /search", "POST /orders", "GET /reports")
FAULTS: tuple[Fault, ...] = ("reset", "error")


def kind(draw: DrawSite) -> DrawSite:
    """Register a kind of site under its function's name."""
    KINDS[draw.__name__] = draw
    return draw


def ordinary_site(
    random: Generator,
    make: MakeSoftware | None = None,
    *,
    servers: tuple[int, int] = (2, 4),
    routes: tuple[int, int] = (1, 3),
    work: tuple[float, float] = (0.03, 0.3),
) -> Site:
    """Draw a healthy site, of pools or shared cores unless told. Ranges include both ends."""
    make = make or _one_of(random, [software.Pool, software.Pool, software.Sharing])
    drawn_routes = _routes(random, _whole(random, *routes), _scale(random, *work))
    usual_size = _scale(random, 1.5, 8)
    drawn_servers = [
        Server(
            make(max(round(usual_size * _scale(random, 0.65, 1.5)), 1)),
            slowness=[_scale(random, 0.7, 1.4)] * len(drawn_routes),
        )
        for _ in range(_whole(random, *servers))
    ]
    return Site(
        drawn_servers,
        drawn_routes,
        Policy(_one_of(random, LOGGING_METHODS), weights=(1,) * len(drawn_servers)),
        load=random.uniform(0.45, 0.85),
        requests=_whole(random, 2500, 6000),
        size_spread=random.uniform(0.2, 0.9),
        sizes_repeat=random.random() < 0.5,
        whole_seconds=random.random() < 0.15,
        wire=random.uniform(0.0002, 0.0015),
    )


def _routes(random: Generator, count: int, mean_work: float) -> list[Route]:
    shares = random.dirichlet([3] * count)
    works = random.lognormal(0, 0.7, count)
    works *= mean_work / (shares @ works)
    return list(map(Route, REQUEST_LINES, shares.tolist(), works.tolist()))


def _one_of(random: Generator, options: Sequence[T]) -> T:
    return options[int(random.integers(len(options)))]


def _whole(random: Generator, least: int, most: int) -> int:
    return int(random.integers(least, most, endpoint=True))


def _scale(random: Generator, least: float, most: float) -> float:
    """Draw a number that is uniform in its logarithm."""
    return math.exp(random.uniform(math.log(least), math.log(most)))


# Servers that are close to one of Harvest's models.


@kind
def pools(random: Generator) -> Site:
    """Each server is a pool of workers behind one queue."""
    return ordinary_site(random, software.Pool)


@kind
def sharing(random: Generator) -> Site:
    """Each server shares its cores among all open requests."""
    return ordinary_site(random, software.Sharing)


@kind
def linear(random: Generator) -> Site:
    """Latency grows in a line with the requests open."""
    site = ordinary_site(random, lambda size: software.Linear(doubling=1.5 * size))
    site.load *= 0.85
    return site


@kind
def thrashing(random: Generator) -> Site:
    """Servers would collapse past a knee, which the log seldom passes by much."""
    site = ordinary_site(random, lambda size: software.Thrashing(2 * size + 2, doubling=size + 3))
    site.load *= 0.8
    return site


@kind
def collapse(random: Generator) -> Site:
    """A surge of traffic pushes the weakest server past its knee while the log is written."""
    site = thrashing(random)
    site.policy = site.policy._replace(method="random")
    site.servers[0].slowness = [2 * factor for factor in site.servers[0].slowness]
    site.load = random.uniform(0.5, 0.7)
    site.rhythm = [1.0] * 20
    site.rhythm[_whole(random, 10, 16)] = 2.0
    return site


@kind
def mixed(random: Generator) -> Site:
    """The servers of one upstream run different software."""
    makers: list[MakeSoftware] = [software.Pool, software.Sharing, software.Linear]
    return ordinary_site(random, lambda size: _one_of(random, makers)(size), servers=(3, 4))


# Servers that follow none of Harvest's models.


@kind
def retrograde(random: Generator) -> Site:
    """Throughput peaks and then falls, by the universal scalability law."""
    site = ordinary_site(random, lambda size: software.Retrograde(0.3 / size, 0.03 / size**2))
    site.load *= 0.85
    return site


@kind
def elbows(random: Generator) -> Site:
    """Latency is flat up to some load, and then grows in a line."""
    return ordinary_site(random, lambda size: software.Elbow(doubling=size + 1, fitting=size))


@kind
def oversubscribed(random: Generator) -> Site:
    """Pools have twice as many workers as cores, and one more."""
    return ordinary_site(random, lambda size: software.Oversubscribed(2 * size + 1, cores=size))


@kind
def stacks(random: Generator) -> Site:
    """Pools serve the newest request first."""
    return ordinary_site(random, software.Stack)


@kind
def lanes(random: Generator) -> Site:
    """Each worker has a queue of its own."""
    return ordinary_site(random, lambda size: software.Lanes(size + 1))


@kind
def batching(random: Generator) -> Site:
    """Throughput grows with the root of the requests in a batch."""
    return ordinary_site(random, lambda size: software.Batching(4 * size))


# What happens to servers.


@kind
def flaky(random: Generator) -> Site:
    """One server fails some attempts, for which Nginx may take it out."""
    site = ordinary_site(random, servers=(3, 4))
    site.servers[0].fault = _one_of(random, ["reset", *FAULTS])
    site.servers[0].fault_chance = _scale(random, 0.005, 0.08)
    site.max_fails = _one_of(random, [0, 1, 3])
    site.load *= 0.8
    return site


@kind
def shedding(random: Generator) -> Site:
    """Servers answer with an error once their queue is full."""
    site = ordinary_site(random, software.Pool)
    for server in site.servers:
        server.sheds_at = 2 * server.software.slots() + _whole(random, 1, 4)
    site.load = random.uniform(0.75, 1.0)
    return site


@kind
def outage(random: Generator) -> Site:
    """One server fails every request for a while."""
    site = ordinary_site(random, servers=(3, 4))
    start = random.uniform(0.1, 0.6)
    end = start + random.uniform(0.02, 0.12)
    site.servers[0].spells = [Spell(start, end, fault=_one_of(random, FAULTS))]
    site.max_fails = _one_of(random, [0, 1])
    site.load *= 0.8
    return site


@kind
def pauses(random: Generator) -> Site:
    """One server stands still now and then, as for a collection of garbage."""
    site = ordinary_site(random)
    log_seconds = site.requests / site.rate()
    count = _whole(random, 1, 6)
    length = min(_scale(random, 5, 25) * site.mean_work / log_seconds, 0.2 / count)
    starts = [(place + random.uniform(0.1, 0.6)) * 0.8 / count for place in range(count)]
    site.servers[0].spells = [Spell(start, start + length, speed=0) for start in starts]
    return site


@kind
def slowdown(random: Generator) -> Site:
    """One server changes speed, for a while or for good."""
    site = ordinary_site(random)
    start = random.uniform(0.15, 0.6)
    end = _one_of(random, [start + random.uniform(0.08, 0.25), 2])
    speed = random.uniform(0.45, 0.8)
    site.servers[0].spells = [Spell(start, end, speed)]
    site.load *= math.sqrt(speed)
    return site


@kind
def hiccups(random: Generator) -> Site:
    """One server has a long tail that the others lack."""
    site = ordinary_site(random)
    site.servers[0].hiccup_chance = random.uniform(0.01, 0.05)
    site.servers[0].hiccup_factor = random.uniform(5, 12)
    site.load *= 0.8
    return site


@kind
def database(random: Generator) -> Site:
    """Every request ends with a query to one busy database."""
    site = ordinary_site(random, lambda size: software.Pool(2 * size + 2))
    site.load *= 0.7
    share = random.uniform(0.25, 0.6)
    busy_cores = site.rate() * site.mean_work * share
    cores = math.ceil(busy_cores / random.uniform(0.7, 0.85))
    site.database = Database(_one_of(random, [software.Pool, software.Sharing])(cores), share)
    return site


# Traffic.


@kind
def classes(random: Generator) -> Site:
    """Each class of request suits some servers better than others."""
    site = ordinary_site(random, routes=(3, 4))
    for server in site.servers:
        server.slowness = [_scale(random, 0.5, 2) for _ in site.routes]
    return site


@kind
def bursts(random: Generator) -> Site:
    """Traffic comes in bursts that the servers can barely carry."""
    site = ordinary_site(random)
    site.rhythm = [_one_of(random, [0.6, 0.6, 0.6, 1.6]) for _ in range(60)]
    site.load = random.uniform(0.45, 0.7)
    return site


@kind
def heavy_tails(random: Generator) -> Site:
    """A few requests make up much of the work."""
    site = ordinary_site(random)
    site.size_spread = random.uniform(1.0, 1.4)
    site.load *= 0.85
    return site


@kind
def impatient(random: Generator) -> Site:
    """Some clients leave before their answer."""
    site = ordinary_site(random)
    site.impatient = random.uniform(0.03, 0.2)
    site.patience = random.uniform(1.5, 4) * site.mean_work
    return site


@kind
def quiet(random: Generator) -> Site:
    """The servers are seldom at their limits, so the log says little of them."""
    site = ordinary_site(random)
    site.load = random.uniform(0.15, 0.4)
    return site


@kind
def fast(random: Generator) -> Site:
    """Requests take a few ticks of the log's clock, and the network is a real part of that."""
    site = ordinary_site(random, work=(0.003, 0.015))
    site.whole_seconds = False
    return site


# Logs and settings.


@kind
def whole_seconds(random: Generator) -> Site:
    """The log's clock has no fractions of a second."""
    site = _one_of(random, [pools, sharing, linear])(random)
    site.whole_seconds = True
    return site


@kind
def short_log(random: Generator) -> Site:
    """Many like servers have a few hundred requests each."""
    site = ordinary_site(random, servers=(5, 7))
    site.requests = _whole(random, 1000, 2500)
    return site


@kind
def nginx_workers(random: Generator) -> Site:
    """Nginx's workers each balance alone, and the config does not say how many there are."""
    site = ordinary_site(random)
    site.policy = site.policy._replace(method=_one_of(random, ["round_robin", "least_conn"]))
    site.nginx_workers = _whole(random, 2, 8)
    site.load *= 0.85
    return site


@kind
def unknown_method(random: Generator) -> Site:
    """The config does not say how the logged requests were balanced."""
    site = ordinary_site(random)
    site.method_is_known = False
    return site
