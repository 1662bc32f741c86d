"""The JSON that the harness gives the programs here, as types.

These programs run in an image with only the standard library, so they cannot import the harness's
own models. docs/reference/scenarios.md describes a server's keys.
"""

from typing import Literal, NotRequired, TypedDict

# A time, then the jobs at the CPU, the disk and the network, and the share of memory in use.
Pattern = list[list[float]]


class Slowdown(TypedDict):
    """From the second `at`, work takes `factor` times as long."""

    at: float
    factor: float


class Hangs(TypedDict):
    """With this `chance`, a request takes a lognormal time longer, with the median `seconds`."""

    chance: float
    seconds: float
    spread: float


class Database(TypedDict):
    """Each request ends with a `query` of so many seconds, on one of a group's `connections`."""

    connections: int
    query: float


class Fault(TypedDict):
    """A fault between two times, in seconds from the first request."""

    kind: Literal["stop", "pause", "slow"]
    start: float
    end: float
    factor: float


class Reports(TypedDict):
    """The arguments of a `Reporter`."""

    port_file: str
    query: str
    delay: float


class ServerSpec(TypedDict):
    """One of server.py's servers."""

    work: float
    workers: int | None
    cores: int | None
    slope: float
    knee: int
    curve: float
    affinity: dict[str, float]
    fails: float
    slows: Slowdown | None
    hangs: Hangs | None
    database: Database | None
    faults: list[Fault]
    group: NotRequired[str]
    seed: NotRequired[int]
    reports: NotRequired[Reports | None]


class Program(TypedDict):
    """What a workstation's `Job` is made from."""

    memory: float
    bursts: list[tuple[int, float]]
    checkpoints: list[int]


class BackgroundJob(Program):
    """A program that a site's users start at this second."""

    start: float


class GeneratorSpec(TypedDict):
    """generator.py's work. A trial is a pattern, a site, a second and the name of a program."""

    compression: float
    trials_a_second: float
    seconds: float
    capacities: list[list[float]]
    programs: dict[str, Program]
    jobfiles: list[list[list[BackgroundJob]]]
    trials: list[tuple[int, int, float, str]]


class Network(TypedDict):
    """The weights of one site's load index."""

    hidden: list[list[float]]
    output: list[float]


class Indices(TypedDict):
    """A file of load indices. `resources` has each one's usual level."""

    resources: dict[str, float]
    spans: list[float]
    sites: dict[str, Network]


class SiteSpec(TypedDict):
    """A copy of the site `original`, which Nginx knows as the server `name` of a `group`."""

    group: str
    name: str
    original: str
    capacity: list[float]
    pattern: Pattern


class SitesSpec(TypedDict):
    """sites.py's work. The three delays are in the sites' own seconds."""

    migration: float
    interval: float
    propagation: float
    compression: float
    indices: Indices
    programs: dict[str, Program]
    sites: list[SiteSpec]
