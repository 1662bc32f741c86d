"""A scenario: servers, a request mix, an arrival pattern and faults, in a small TOML file."""

import tomllib
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, ValidationError, model_validator

from harvest.balancing.policy.specs import balancing_spec
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.core.files import read_small
from harvest.core.policy_file import Part

SHIPPED = Path(__file__).parent / "scenarios"
MOST_REQUESTS_PER_SECOND = 2000


class Slowdown(Part):
    at: float = Field(ge=0)
    factor: float = Field(gt=0)


class Hangs(Part):
    """An attempt has this `chance` to keep its worker for longer, even once Nginx has given up.
    That time is lognormal, with the median `seconds` and the log standard deviation `spread`."""

    chance: float = Field(gt=0, le=1)
    seconds: float = Field(gt=0, le=10)
    spread: float = Field(0, ge=0, le=2)


class Server(Part):
    """`work` is the seconds that a request of size 1 takes on an idle server."""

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
    """Sizes are lognormal, with the mean `size` and the log standard deviation `spread`."""

    name: str = Field("", pattern="^[a-z_-]*$")
    method: Literal["GET", "POST"] = "GET"
    share: float = Field(1, gt=0)
    size: float = Field(1, gt=0)
    spread: float = Field(0, ge=0, le=2)


class Bursts(Part):
    every: float = Field(gt=0)
    seconds: float = Field(gt=0)
    factor: float = Field(ge=1, le=10)


class Database(Part):
    connections: int = Field(ge=1)
    query: float = Field(gt=0)


class Faults(Part):
    """Once in `every` seconds, at a random moment, a fault hits as many servers `at_once`."""

    every: float = Field(ge=1)
    seconds: float = Field(gt=0)
    kinds: tuple[Literal["stop", "pause", "slow"], ...] = Field(min_length=1)
    factor: float = Field(3, gt=0)
    at_once: int = Field(1, ge=1)


class Proxy(Part):
    workers: int = Field(1, ge=1, le=16)
    max_fails: int = Field(1, ge=0)
    retry_502: bool = False
    read_timeout: float | None = Field(None, ge=0.001, le=60)
    whole_seconds: bool = False
    swaps: bool = False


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
    def _can_be_run(self) -> Self:
        if self.rate * self.replicas > MOST_REQUESTS_PER_SECOND:
            raise ValueError(f"rate × replicas is limited to {MOST_REQUESTS_PER_SECOND}")
        if self.faults and (
            self.faults.seconds > self.faults.every or self.faults.at_once > len(self.servers)
        ):
            raise ValueError("faults must be no longer than `every`, on no more servers than exist")
        for server in self.servers:
            plain = Server(work=server.work, workers=server.workers, gunicorn=True)
            if server.gunicorn and (server != plain or self.faults or self.database):
                raise ValueError(
                    "gunicorn servers take work and workers, and no faults or database"
                )
        try:
            for spec in (self.logging, *self.policies):
                balancing_spec(spec, self.equal_weights)
        except InputError as error:
            raise ValueError(str(error).removesuffix(".")) from None
        return self

    @property
    def equal_weights(self) -> dict[str, float]:
        return {str(position): 1 for position in range(1, len(self.servers) + 1)}

    def arrivals(self, seed: int) -> tuple[Floats, np.ndarray, np.ndarray, Floats]:
        """Each request's time, replica, class and size."""
        random, duration = np.random.default_rng(seed), self.warmup + self.seconds
        bursts = self.bursts or Bursts(every=1, seconds=1, factor=1)
        count = random.poisson(self.rate * bursts.factor * self.replicas * duration)
        times, replicas = (
            np.sort(random.uniform(0, duration, count)),
            random.integers(0, self.replicas, count),
        )
        kept = (times % bursts.every > bursts.every - bursts.seconds) | (
            random.random(count) < 1 / bursts.factor
        )
        share, mean, spread = np.array([(r.share, r.size, r.spread) for r in self.requests]).T
        kinds = random.choice(len(share), count, p=share / share.sum())
        sizes = mean[kinds] * random.lognormal(-(spread[kinds] ** 2) / 2, spread[kinds])
        return times[kept], replicas[kept], kinds[kept], sizes[kept]

    def fault_schedule(self, seed: int) -> list[dict[str, Any]]:
        """Times are seconds from the first request."""
        random, faults, schedule = np.random.default_rng([1, seed]), self.faults, []
        if faults is None:
            return []
        turns = {kind: random.permutation(list(self.equal_weights)) for kind in faults.kinds}
        for slot in range(int((self.warmup + self.seconds) // faults.every)):
            start = slot * faults.every + random.uniform(0, faults.every - faults.seconds)
            kind = faults.kinds[slot % len(faults.kinds)]
            fault = {
                "kind": kind,
                "start": start,
                "end": start + faults.seconds,
                "factor": faults.factor,
            }
            # Servers take turns in a random order, so that none escapes a kind of fault.
            hit, turns[kind] = turns[kind][: faults.at_once], np.roll(turns[kind], -faults.at_once)
            schedule += [{"server": str(server), **fault} for server in hit]
        return schedule


def shipped_scenarios() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def load_scenario(name: str | Path) -> Scenario:
    """By the name of a shipped one, or by its file."""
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
