"""The sites, programs and job files of the `small` suite. Learners never see these.

The paper's four Suns and its benchmarks are gone. Nothing here was fitted to its figures.
"""

from typing import Any

import numpy as np
from pydantic import BaseModel

RESOURCES = ("cpu", "disk", "network", "memory")
# Speeds are relative to the file server's, and memory is in megabytes.
SITES = {
    "diskless-a": (0.5, 0.4, 0.6, 20),
    "diskless-b": (0.65, 0.4, 0.7, 24),
    "diskful": (0.8, 0.8, 0.8, 32),
    "server": (1.0, 1.0, 1.0, 48),
}
# Seconds on the idle file server, megabytes, and the shares of CPU, disk and network.
TEST_JOBS = {
    "sort": (6, 4, (0.5, 0.5, 0)),
    "search": (8, 1, (0.3, 0.6, 0.1)),
    "fetch": (10, 1, (0.3, 0.2, 0.5)),
    "compile": (12, 3, (0.7, 0.25, 0.05)),
    "compress": (15, 2, (0.8, 0.2, 0)),
    "typeset": (18, 3, (0.75, 0.1, 0.15)),
    "transform": (21, 6, (0.95, 0.05, 0)),
    "join": (24, 7, (0.5, 0.4, 0.1)),
    "render": (27, 5, (0.85, 0.05, 0.1)),
    "solve": (30, 8, (1, 0, 0)),
}
BACKGROUND_JOBS = {
    "command": (2, 1, (0.5, 0.3, 0.2)),
    "build": (12, 3, (0.65, 0.3, 0.05)),
    "simulation": (30, 6, (0.95, 0.05, 0)),
    "backup": (15, 2, (0.1, 0.6, 0.3)),
    "download": (10, 1, (0.1, 0.2, 0.7)),
}
CHECKPOINTS = 6
BURST_SECONDS = 0.5
# A site's users change what they do, and how hard, about this often.
SESSION_SECONDS = 120
# The most work that a session brings, as a multiple of what the site does one job at a time.
MOST_DEMAND = 1.5


class Workload(BaseModel):
    """Times are the sites' own, which pass `compression` times as fast as real time.

    Under each pattern, each test job starts `repeats` times, one job every `spacing` seconds.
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
        jobs = list(TEST_JOBS) * self.repeats
        return [(self.warmup + slot * self.spacing, job) for slot, job in enumerate(jobs)]

    def generate(self, seed: int) -> dict[str, Any]:
        """What backends/generator.py takes."""
        random, seconds = np.random.default_rng(seed), self.starts[-1][0] + self.tail
        trials = [
            (pattern, site, start, job)
            for pattern in range(self.patterns)
            for start, job in self.starts
            for site in range(len(SITES))
        ]
        return self.model_dump(include={"compression", "trials_a_second"}) | {
            "seconds": seconds,
            "capacities": list(SITES.values()),
            "programs": {
                name: _program(*job, CHECKPOINTS, random) for name, job in TEST_JOBS.items()
            },
            "jobfiles": [
                [_jobfile(capacity[0], seconds, random) for capacity in SITES.values()]
                for _ in range(self.patterns)
            ],
            "trials": trials,
        }


def _program(
    seconds: float,
    memory: float,
    shares: tuple[float, ...],
    checkpoints: int,
    random: np.random.Generator,
) -> dict[str, Any]:
    """Bursts of random length, with the same work between any two checkpoints."""
    between = max(1, round(seconds / checkpoints / BURST_SECONDS))
    work = random.dirichlet(np.full(between, 2), checkpoints).ravel() * seconds / checkpoints
    resources = random.choice(len(shares), len(work), p=shares)
    return {
        "memory": memory,
        "bursts": list(zip(resources.tolist(), work.round(4).tolist(), strict=True)),
        "checkpoints": list(range(between, len(work) + 1, between)),
    }


def _jobfile(speed: float, seconds: float, random: np.random.Generator) -> list[dict[str, Any]]:
    """Sessions, each with its own mix of programs, which arrive at random."""
    jobs, start, kinds = [], 0.0, list(BACKGROUND_JOBS.values())
    while start < seconds:
        length = min(random.exponential(SESSION_SECONDS), seconds - start)
        work = random.uniform(0, MOST_DEMAND) * speed * length
        for (usual, memory, shares), share in zip(
            kinds, random.dirichlet(np.ones(len(kinds))), strict=True
        ):
            for at in random.uniform(start, start + length, random.poisson(work * share / usual)):
                size = usual * random.lognormal(-0.32, 0.8)
                jobs.append({"start": at} | _program(size, memory, shares, 1, random))
        start += length
    return sorted(jobs, key=lambda job: job["start"])
