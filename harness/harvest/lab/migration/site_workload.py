"""The sites, programs and job files of the `small` suite. Learners never see these.

The paper's four Suns and its benchmarks are gone. Nothing here was fitted to its figures.
"""

from typing import NamedTuple, TypedDict

import numpy as np
from pydantic import BaseModel

RESOURCES = ("cpu", "disk", "network", "memory")


class Capacity(NamedTuple):
    """A site's speeds, relative to the file server's, and its megabytes of memory."""

    cpu: float
    disk: float
    network: float
    memory: float


class JobKind(NamedTuple):
    """A job's seconds on the idle file server, its megabytes, and how its work is shared out."""

    seconds: float
    memory: float
    cpu: float
    disk: float
    network: float


class Program(TypedDict):
    """A job as backends/workstation.py runs it. A burst is a resource and seconds of work."""

    memory: float
    bursts: list[tuple[int, float]]
    checkpoints: list[int]


class BackgroundJob(Program):
    """A program that a site's users start at this second."""

    start: float


class Trial(NamedTuple):
    """A test job that is timed from one moment of a load pattern, on one site."""

    pattern: int
    site: int
    start: float
    job: str


class GeneratorSpec(TypedDict):
    """What backends/generator.py takes. `jobfiles` has a list of jobs for each pattern and site."""

    compression: float
    trials_a_second: float
    seconds: float
    capacities: list[Capacity]
    programs: dict[str, Program]
    jobfiles: list[list[list[BackgroundJob]]]
    trials: list[Trial]


SITES = {
    "diskless-a": Capacity(cpu=0.5, disk=0.4, network=0.6, memory=20),
    "diskless-b": Capacity(cpu=0.65, disk=0.4, network=0.7, memory=24),
    "diskful": Capacity(cpu=0.8, disk=0.8, network=0.8, memory=32),
    "server": Capacity(cpu=1.0, disk=1.0, network=1.0, memory=48),
}
TEST_JOBS = {
    "sort": JobKind(seconds=6, memory=4, cpu=0.5, disk=0.5, network=0),
    "search": JobKind(seconds=8, memory=1, cpu=0.3, disk=0.6, network=0.1),
    "fetch": JobKind(seconds=10, memory=1, cpu=0.3, disk=0.2, network=0.5),
    "compile": JobKind(seconds=12, memory=3, cpu=0.7, disk=0.25, network=0.05),
    "compress": JobKind(seconds=15, memory=2, cpu=0.8, disk=0.2, network=0),
    "typeset": JobKind(seconds=18, memory=3, cpu=0.75, disk=0.1, network=0.15),
    "transform": JobKind(seconds=21, memory=6, cpu=0.95, disk=0.05, network=0),
    "join": JobKind(seconds=24, memory=7, cpu=0.5, disk=0.4, network=0.1),
    "render": JobKind(seconds=27, memory=5, cpu=0.85, disk=0.05, network=0.1),
    "solve": JobKind(seconds=30, memory=8, cpu=1, disk=0, network=0),
}
BACKGROUND_JOBS = {
    "command": JobKind(seconds=2, memory=1, cpu=0.5, disk=0.3, network=0.2),
    "build": JobKind(seconds=12, memory=3, cpu=0.65, disk=0.3, network=0.05),
    "simulation": JobKind(seconds=30, memory=6, cpu=0.95, disk=0.05, network=0),
    "backup": JobKind(seconds=15, memory=2, cpu=0.1, disk=0.6, network=0.3),
    "download": JobKind(seconds=10, memory=1, cpu=0.1, disk=0.2, network=0.7),
}
CHECKPOINTS = 6
BURST_SECONDS = 0.5
# A site's users change what they do, and how hard, about this often.
SESSION_SECONDS = 120
# The most work that a session brings, as a multiple of what the site does one job at a time.
MOST_DEMAND = 1.5


class Workload(BaseModel):
    """The load patterns to record, and when the test jobs start under each.

    Each test job starts `repeats` times, one job every `spacing` seconds. Times are the sites' own,
    which pass `compression` times as fast as real time.
    """

    patterns: int = 24
    held_out: int = 8
    repeats: int = 3
    spacing: float = 30
    warmup: float = 90
    tail: float = 210
    compression: float = 20
    trials_a_second: float = 200

    @property
    def starts(self) -> list[tuple[float, str]]:
        """The second at which each test job starts, and its name."""
        jobs = list(TEST_JOBS) * self.repeats
        return [(self.warmup + slot * self.spacing, job) for slot, job in enumerate(jobs)]

    def generate(self, seed: int) -> GeneratorSpec:
        """Draw the test programs and each pattern's background jobs."""
        random = np.random.default_rng(seed)
        last_start, _ = self.starts[-1]
        seconds = last_start + self.tail
        programs = {name: _program(kind, CHECKPOINTS, random) for name, kind in TEST_JOBS.items()}
        jobfiles = [
            [_jobfile(capacity.cpu, seconds, random) for capacity in SITES.values()]
            for _ in range(self.patterns)
        ]
        trials = [
            Trial(pattern, site, start, job)
            for pattern in range(self.patterns)
            for start, job in self.starts
            for site in range(len(SITES))
        ]
        return GeneratorSpec(
            compression=self.compression,
            trials_a_second=self.trials_a_second,
            seconds=seconds,
            capacities=list(SITES.values()),
            programs=programs,
            jobfiles=jobfiles,
            trials=trials,
        )


def _program(kind: JobKind, checkpoints: int, random: np.random.Generator) -> Program:
    """Draw bursts of random length, with the same work between any two checkpoints."""
    between = max(1, round(kind.seconds / checkpoints / BURST_SECONDS))
    work = random.dirichlet(np.full(between, 2), checkpoints).ravel() * kind.seconds / checkpoints
    shares = [kind.cpu, kind.disk, kind.network]
    resources = random.choice(len(shares), len(work), p=shares)
    return Program(
        memory=kind.memory,
        bursts=list(zip(resources.tolist(), work.round(4).tolist(), strict=True)),
        checkpoints=list(range(between, len(work) + 1, between)),
    )


def _jobfile(speed: float, seconds: float, random: np.random.Generator) -> list[BackgroundJob]:
    """Draw one session after another, until the pattern's time is filled."""
    jobs = []
    start = 0.0
    while start < seconds:
        length = min(random.exponential(SESSION_SECONDS), seconds - start)
        jobs += _session(speed, start, length, random)
        start += length
    return sorted(jobs, key=lambda job: job["start"])


def _session(
    speed: float, start: float, length: float, random: np.random.Generator
) -> list[BackgroundJob]:
    """Draw a demand and a mix of programs, whose jobs arrive at random."""
    work = random.uniform(0, MOST_DEMAND) * speed * length
    mix = random.dirichlet(np.ones(len(BACKGROUND_JOBS)))
    jobs: list[BackgroundJob] = []
    for kind, share in zip(BACKGROUND_JOBS.values(), mix, strict=True):
        count = random.poisson(work * share / kind.seconds)
        for second in random.uniform(start, start + length, count):
            # This factor has a mean of 1.
            sized = kind._replace(seconds=kind.seconds * random.lognormal(-0.32, 0.8))
            jobs.append({"start": second, **_program(sized, 1, random)})
    return jobs
