"""generator.py WORKLOAD: records load patterns, then times test jobs under their replay.

WORKLOAD is JSON, from harvest/lab/migration/site_workload.py. The patterns go to patterns.json,
and each trial's seconds to each checkpoint to completions.json.
"""

import asyncio
import gc
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from models import lateness
from serving import publish
from specs import BackgroundJob, GeneratorSpec, Pattern, Program
from workstation import Clocked, Job, Workstation

IDLE = [[0.0, 0, 0, 0, 0]]
# People stop starting programs on a site that is this busy.
MOST_BACKGROUND_JOBS = 6


def record(capacity: Sequence[float], jobfile: list[BackgroundJob], seconds: float) -> Pattern:
    """Return the load that the jobs put on an idle site, whose clock runs as fast as it can."""
    rows: dict[float, list[float]] = {}

    def watch(now: float, use: list[float]) -> None:
        rows[round(now, 3)] = [round(value, 3) for value in use]

    site = Workstation(capacity, IDLE, watch=watch)
    for job in jobfile:
        site.advance(job["start"])
        if len(site.jobs) < MOST_BACKGROUND_JOBS:
            site.start(Job(job["memory"], job["bursts"], job["checkpoints"]), job["start"])
    site.advance(seconds)
    return [[time, *use] for time, use in rows.items()]


async def measure(site: Workstation, program: Program, compression: float) -> list[float]:
    """Run a program, and return the seconds to each checkpoint, as the clock shows them."""
    start = site.now
    origin = asyncio.get_running_loop().time() - start / compression
    clocked = Clocked(site, compression, origin)
    times: list[float] = []
    ended = asyncio.Event()

    def reached() -> None:
        times.append(round(clocked.now() - start, 3))
        if len(times) == len(program["checkpoints"]):
            ended.set()

    clocked.start(Job(program["memory"], program["bursts"], program["checkpoints"], reached), start)
    await ended.wait()
    return times


async def main(workload: GeneratorSpec) -> None:
    """Record every pattern, and then run every trial."""
    capacities = workload["capacities"]
    trials = workload["trials"]
    patterns = [
        [
            record(capacity, jobfile, workload["seconds"])
            for capacity, jobfile in zip(capacities, jobfiles, strict=True)
        ]
        for jobfiles in workload["jobfiles"]
    ]
    publish("patterns.json", patterns)
    # A collection that walked the patterns would make timers late.
    gc.freeze()
    # Every trial has its own copy of the site, so that hundreds run at once.
    running = []
    for pattern, site, start, program in trials:
        copy = Workstation(capacities[site], patterns[pattern][site], start)
        trial = measure(copy, workload["programs"][program], workload["compression"])
        running.append(asyncio.create_task(trial))
        Path("progress").write_text(str(len(running) / len(trials)))
        await asyncio.sleep(1 / workload["trials_a_second"])
    publish("completions.json", await asyncio.gather(*running))
    publish("timing.json", {"mean_lateness": fmean(lateness)})


if __name__ == "__main__":
    asyncio.run(main(json.loads(Path(sys.argv[1]).read_text())))
