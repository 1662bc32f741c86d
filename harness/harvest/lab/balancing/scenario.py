"""A scenario: servers, a request mix, an arrival pattern and faults, in a small TOML file.

To ship a new one, add its file to the folder `scenarios`.
"""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat, ValidationError, model_validator

from harvest.balancing.policy.specs import balancing_spec
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.core.files import read_small
from harvest.core.policy_file import Part

SHIPPED = Path(__file__).parent / "scenarios"
MOST_REQUESTS_PER_SECOND = 2000

FaultKind = Literal["stop", "pause", "slow"]


class Slowdown(Part):
    """A lasting change: from the second `at`, work takes `factor` times as long."""

    at: float = Field(ge=0)
    factor: float = Field(gt=0)


class Hangs(Part):
    """Attempts that keep their worker for longer, even once Nginx has given up on them.

    Each has this `chance` to hang. The time is lognormal, with the median `seconds` and the log
    standard deviation `spread`.
    """

    chance: float = Field(gt=0, le=1)
    seconds: float = Field(gt=0, le=10)
    spread: float = Field(0, ge=0, le=2)


class Server(Part):
    """A backend. `work` is the seconds that a request of size 1 takes on an idle server."""

    work: float = Field(gt=0, le=10)
    workers: int | None = Field(None, ge=1, le=100)
    cores: int | None = Field(None, ge=1)
    slope: float = Field(0, ge=0)
    knee: int = Field(0, ge=0)
    curve: float = Field(0, ge=0)
    affinity: dict[str, PositiveFloat] = Field(default_factory=dict)
    fails: float = Field(0, ge=0, le=1)
    slows: Slowdown | None = None
    hangs: Hangs | None = None
    gunicorn: bool = False


class RequestClass(Part):
    """A kind of request. Its sizes are lognormal, with the mean `size` and the log `spread`."""

    name: str = Field("", pattern="^[a-z_-]*$")
    method: Literal["GET", "POST"] = "GET"
    share: float = Field(1, gt=0)
    size: float = Field(1, gt=0)
    spread: float = Field(0, ge=0, le=2)


class Bursts(Part):
    """Bursts of traffic: the last `seconds` of `every` so many have `factor` times the rate."""

    every: float = Field(gt=0)
    seconds: float = Field(gt=0)
    factor: float = Field(ge=1, le=10)


class Database(Part):
    """A database that the servers share. Each request ends with a `query` of so many seconds."""

    connections: int = Field(ge=1)
    query: float = Field(gt=0)


class Faults(Part):
    """Once in `every` seconds, at a random moment, a fault hits as many servers `at_once`."""

    every: float = Field(ge=1)
    seconds: float = Field(gt=0)
    kinds: tuple[FaultKind, ...] = Field(min_length=1)
    factor: float = Field(3, gt=0)
    at_once: int = Field(1, ge=1)


class Proxy(Part):
    """The settings of Nginx. `swaps` gives its Lua balancer a control socket."""

    workers: int = Field(1, ge=1, le=16)
    max_fails: int = Field(1, ge=0)
    retry_502: bool = False
    read_timeout: float | None = Field(None, ge=0.001, le=60)
    whole_seconds: bool = False
    swaps: bool = False


@dataclass(frozen=True)
class Fault:
    """One fault on one server. Times are seconds from the first request."""

    server: str
    kind: FaultKind
    start: float
    end: float
    factor: float


class Arrivals(NamedTuple):
    """The requests of a run, in order of time. `classes` index the scenario's `requests`."""

    times: Floats
    replicas: np.ndarray
    classes: np.ndarray
    sizes: Floats


NO_BURSTS = Bursts(every=1, seconds=1, factor=1)


class Scenario(Part):
    """Independent replicas of one group of servers, each with Poisson arrivals at `rate`.

    Policies name servers by position: 1, 2 and so on.
    """

    about: str = ""
    servers: tuple[Server, ...] = Field(min_length=1, max_length=50)
    requests: tuple[RequestClass, ...] = Field((RequestClass(),), min_length=1)
    rate: float = Field(gt=0)
    replicas: int = Field(1, ge=1, le=200)
    warmup: float = Field(0, ge=0, le=600)
    seconds: float = Field(150, ge=1, le=3600)
    bursts: Bursts | None = None
    database: Database | None = None
    faults: Faults | None = None
    report_delay: float | None = Field(None, ge=0)
    nginx: Proxy = Proxy()
    logging: str = "random"
    policies: tuple[str, ...] = ("round_robin", "least_conn")

    @model_validator(mode="after")
    def _check_rate(self) -> Self:
        if self.total_rate > MOST_REQUESTS_PER_SECOND:
            raise ValueError(f"rate × replicas is limited to {MOST_REQUESTS_PER_SECOND}")
        return self

    @model_validator(mode="after")
    def _check_faults(self) -> Self:
        faults = self.faults
        if faults and (faults.seconds > faults.every or faults.at_once > len(self.servers)):
            raise ValueError("faults must be no longer than `every`, on no more servers than exist")
        return self

    @model_validator(mode="after")
    def _check_gunicorn_servers(self) -> Self:
        for server in self.servers:
            plain = Server(work=server.work, workers=server.workers, gunicorn=True)
            if server.gunicorn and (server != plain or self.faults or self.database):
                raise ValueError(
                    "gunicorn servers take work and workers, and no faults or database"
                )
        return self

    @model_validator(mode="after")
    def _check_policies(self) -> Self:
        try:
            for spec in (self.logging, *self.policies):
                balancing_spec(spec, self.equal_weights)
        except InputError as error:
            raise ValueError(str(error).removesuffix(".")) from None
        return self

    @property
    def total_rate(self) -> float:
        """Requests a second over all replicas, outside bursts."""
        return self.rate * self.replicas

    @property
    def server_names(self) -> list[str]:
        """The servers' positions, by which policies know them."""
        return [str(position) for position in range(1, len(self.servers) + 1)]

    @property
    def equal_weights(self) -> dict[str, float]:
        """A weight of 1 for each server."""
        return dict.fromkeys(self.server_names, 1)

    def arrivals(self, seed: int) -> Arrivals:
        """Draw requests at the rate of a burst, and thin out those that fall between bursts."""
        random = np.random.default_rng(seed)
        duration = self.warmup + self.seconds
        bursts = self.bursts or NO_BURSTS
        count = random.poisson(self.rate * bursts.factor * self.replicas * duration)
        times = np.sort(random.uniform(0, duration, count))
        replicas = random.integers(0, self.replicas, count)
        in_burst = times % bursts.every > bursts.every - bursts.seconds
        kept = in_burst | (random.random(count) < 1 / bursts.factor)

        shares = np.array([kind.share for kind in self.requests])
        classes = random.choice(len(shares), count, p=shares / shares.sum())
        means = np.array([kind.size for kind in self.requests])[classes]
        spreads = np.array([kind.spread for kind in self.requests])[classes]
        sizes = means * random.lognormal(-(spreads**2) / 2, spreads)
        return Arrivals(times[kept], replicas[kept], classes[kept], sizes[kept])

    def fault_schedule(self, seed: int) -> list[Fault]:
        """Draw the faults. Servers take turns in a random order, so that none escapes a kind."""
        faults = self.faults
        if faults is None:
            return []
        random = np.random.default_rng([1, seed])
        turns = {kind: random.permutation(self.server_names) for kind in faults.kinds}
        schedule = []
        for slot in range(int((self.warmup + self.seconds) // faults.every)):
            start = slot * faults.every + random.uniform(0, faults.every - faults.seconds)
            end = start + faults.seconds
            kind = faults.kinds[slot % len(faults.kinds)]
            for server in turns[kind][: faults.at_once]:
                schedule.append(Fault(str(server), kind, start, end, faults.factor))
            turns[kind] = np.roll(turns[kind], -faults.at_once)
        return schedule


def shipped_scenarios() -> list[str]:
    """Return the names of the scenarios that come with Harvest."""
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def load_scenario(name: str | Path) -> Scenario:
    """Load a shipped scenario by its name, or any other from its file."""
    path = SHIPPED / f"{name}.toml" if name in shipped_scenarios() else Path(name)
    try:
        return Scenario.model_validate(tomllib.loads(read_small(path, megabytes=1)))
    except OSError as error:
        cause = f"{error.strerror}. Give a file, or one of: {', '.join(shipped_scenarios())}"
    except tomllib.TOMLDecodeError as error:
        cause = f"not TOML: {error}"
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()
        cause += ". See docs/reference/scenarios.md"
    raise InputError(f"{name}: {cause}.")
