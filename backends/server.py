"""server.py SPEC: runs a scenario's timer-driven HTTP servers. SPEC is a JSON list of them."""

import asyncio
import json
import random
import sys
from functools import partial
from pathlib import Path

from models import Machine
from reporter import Reporter
from serving import FAILED, FULL, OK, Write, serve
from specs import Fault, ServerSpec

# Past this, a server answers 503. That bounds an overloaded run, and marks it.
MOST_OPEN = 100


class Server:
    """A `Machine` that takes HTTP requests, and fails, hangs and meets faults as its spec says."""

    def __init__(self, spec: ServerSpec, databases: dict[str, Machine], number: int) -> None:
        self.spec = spec
        self.stopped = False
        self.failure_draws = random.Random(number)
        self.hang_draws = random.Random(f"{spec.get('seed')} {number}")
        self.machine = Machine(
            workers=spec["workers"],
            cores=spec["cores"],
            slope=spec["slope"],
            knee=spec["knee"],
            curve=spec["curve"],
        )
        if database := spec["database"]:
            shared = Machine(workers=database["connections"])
            self.machine.database = databases.setdefault(spec["group"], shared)
            self.machine.query = database["query"]
        reports = spec.get("reports")
        self.reporter = Reporter(**reports) if reports else None

    def begin(self) -> None:
        """Set the timers of the slowdown and the faults."""
        if slows := self.spec["slows"]:
            loop = asyncio.get_running_loop()
            loop.call_later(slows["at"], self.machine.set_speed, 1 / slows["factor"])
        for fault in self.spec["faults"]:
            self._schedule(fault)

    def answer(self, target: str, write: Write) -> None:
        """Take a request for /GROUP/CLASS?size=FACTOR."""
        work = self._work_for(target)
        if self.machine.open >= MOST_OPEN:
            write(FULL)
        elif self.failure_draws.random() < self.spec["fails"]:
            write(FAILED)
        else:
            self.machine.serve(work, partial(self._respond, write))
            self._report()

    def _work_for(self, target: str) -> float:
        path, _, size = target.partition("?size=")
        request_class = path.rpartition("/")[2]
        work = self.spec["work"] * float(size or 1) * self.spec["affinity"].get(request_class, 1)
        hangs = self.spec["hangs"]
        if hangs and self.hang_draws.random() < hangs["chance"]:
            work += hangs["seconds"] * self.hang_draws.lognormvariate(0, hangs["spread"])
        return work

    def _respond(self, write: Write) -> None:
        write(OK)
        self._report()

    def _report(self) -> None:
        if self.reporter:
            self.reporter.send(self.machine.open / (self.machine.workers or 1))

    def _schedule(self, fault: Fault) -> None:
        loop = asyncio.get_running_loop()
        if fault["kind"] == "stop":
            loop.call_later(fault["start"], self._set_stopped, True)
            loop.call_later(fault["end"], self._set_stopped, False)
        else:
            speed = 0 if fault["kind"] == "pause" else 1 / fault["factor"]
            loop.call_later(fault["start"], self.machine.set_speed, speed)
            loop.call_later(fault["end"], self.machine.set_speed, 1)

    def _set_stopped(self, stopped: bool) -> None:
        self.stopped = stopped


async def main(specs: list[ServerSpec]) -> None:
    """Serve until SIGTERM."""
    databases: dict[str, Machine] = {}
    await serve([Server(spec, databases, number) for number, spec in enumerate(specs)])


if __name__ == "__main__":
    asyncio.run(main(json.loads(Path(sys.argv[1]).read_text())))
