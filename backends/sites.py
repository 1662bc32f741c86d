"""sites.py SPEC: sites that replay load patterns, report their indices to Nginx, and run its jobs.

SPEC is JSON, from harvest/lab/migration/sites.py. The sites' time starts with the first request.
"""

import asyncio
import gc
import json
import random
import sys
from functools import partial
from pathlib import Path

from load_index import LoadIndex
from reporter import Reporter
from serving import OK, Write, serve
from specs import SiteSpec, SitesSpec
from workstation import RESOURCES, Clocked, Job, Workstation


class Site:
    """A workstation behind an HTTP port. `phase` is the share of an interval before it reports."""

    stopped = False
    clock: Clocked

    def __init__(self, own: SiteSpec, spec: SitesSpec, phase: float) -> None:
        self.name = own["name"]
        self.spec = spec
        self.phase = phase
        self.index = LoadIndex(spec["indices"], own["original"])
        self.machine = Workstation(own["capacity"], own["pattern"], watch=self._observe)
        delay = spec["propagation"] / spec["compression"]
        self.reporter = Reporter("nginx.port", f"upstream={own['group']}&server={self.name}", delay)

    def begin(self) -> None:
        """Start the site's clock, and its reports."""
        origin = asyncio.get_running_loop().time()
        self.clock = Clocked(self.machine, self.spec["compression"], origin)
        self._broadcast(self.phase * self.spec["interval"])

    def answer(self, target: str, write: Write) -> None:
        """Run the job /GROUP/PROGRAM/CHECKPOINT/NUMBER?site=HOME. Answer anything else at once."""
        path, _, home = target.partition("?site=")
        if path.count("/") < 4:
            write(OK)
            return
        name, checkpoint = path.split("/")[2:4]
        program = self.spec["programs"][name]
        last = program["checkpoints"][int(checkpoint) - 1]
        job = Job(program["memory"], program["bursts"], [last], partial(write, OK))
        if home == self.name:
            self._start(job)
        else:
            self.clock.at(self.clock.now() + self.spec["migration"], self._start, job)

    def _observe(self, now: float, use: list[float]) -> None:
        self.index.observe(now, dict(zip(RESOURCES, use, strict=True)))

    def _start(self, job: Job) -> None:
        self.clock.start(job, self.clock.now())

    def _broadcast(self, due: float) -> None:
        now = self.clock.now()
        self.machine.advance(now)
        self.reporter.send(self.index.at(now))
        due += self.spec["interval"]
        self.clock.at(due, self._broadcast, due)


async def main(spec: SitesSpec) -> None:
    """Serve until SIGTERM."""
    # A collection that walked the patterns would make timers late.
    gc.freeze()
    phases = random.Random(0)
    await serve([Site(own, spec, phases.random()) for own in spec["sites"]])


if __name__ == "__main__":
    asyncio.run(main(json.loads(Path(sys.argv[1]).read_text())))
