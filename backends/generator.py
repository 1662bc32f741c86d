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
from typing import Any

from models import lateness
from server import publish
from workstation import Clocked, Job, Pattern, Workstation

IDLE = [[0.0, 0, 0, 0, 0]]
# People stop starting programs on a site that is this busy.
MOST_BACKGROUND_JOBS = 6


def record(capacity: Sequence[float], jobfile: list[dict[str, Any]], seconds: float) -> Pattern:
    """Nothing waits for these jobs, so the site's clock runs as fast as it can."""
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


async def measure(site: Workstation, program: dict[str, Any], compression: float) -> list[float]:
    """Seconds from the site's present time to each checkpoint, as the clock shows them."""
    loop, start, times = asyncio.get_running_loop(), site.now, list[float]()
    clocked = Clocked(site, compression, loop.time() - start / compression)
    ended = asyncio.Event()

    def reached() -> None:
        times.append(round(clocked.now() - start, 3))
        if len(times) == len(program["checkpoints"]):
            ended.set()

    clocked.start(Job(program["memory"], program["bursts"], program["checkpoints"], reached), start)
    await ended.wait()
    return times


async def main(workload: dict[str, Any]) -> None:
    capacities, trials = workload["capacities"], workload["trials"]
    patterns = [
        [record(*site, workload["seconds"]) for site in zip(capacities, jobfiles, strict=True)]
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
