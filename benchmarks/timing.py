"""Times commands and API calls for speed.py, prints a row for each, and holds them to targets."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

HARVEST = Path(sys.executable).with_name("harvest")
# A training that finds nothing better has still done all its work.
SUCCESSES = (0, 3)
# What takes less than so many seconds is timed again.
QUICK_COMMAND = 15
QUICK_CALL = 6

# Returns the folder in which a command runs, having written its input there.
Input = Callable[[], Path]


class Cost(NamedTuple):
    """The wall-clock time and the peak memory of a whole process."""

    seconds: float
    gigabytes: float


def run_process(argv: Sequence[object], folder: Path) -> Cost:
    """Run a program under GNU time."""
    timed = ["/usr/bin/time", "--format=%M", *map(str, argv)]
    start = time.perf_counter()
    done = subprocess.run(timed, cwd=folder, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode not in SUCCESSES:
        raise RuntimeError(done.stderr)
    kibibytes = int(done.stderr.split()[-1])
    return Cost(seconds, kibibytes * 1024 / 1e9)


@dataclass
class Bench:
    """One run of the benchmark, which skips work whose name does not contain `only`.

    With `once`, each command runs a single time, and no API call is timed.
    """

    scratch: Path
    only: str
    once: bool
    missed: list[str] = field(default_factory=list)
    _inputs: dict[tuple[object, ...], Path] = field(default_factory=dict)
    _compiled: set[str] = field(default_factory=set)

    def wants(self, work: str) -> bool:
        """Tell whether this work was asked for."""
        return self.only in work

    def no_input(self) -> Path:
        """Return a folder for a command that reads nothing."""
        return self.scratch

    def empty_folder(self) -> Path:
        """Make a new folder."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def input(self, write: Callable[..., None], *arguments: object) -> Input:
        """Return an input that `write(folder, *arguments)` makes when it is first needed."""
        key = (write, *arguments)

        def folder() -> Path:
            if key not in self._inputs:
                self._inputs[key] = self.empty_folder()
                write(self._inputs[key], *arguments)
                # Otherwise the kernel would write it out during the first timing.
                os.sync()
            return self._inputs[key]

        return folder

    def print_header(self) -> None:
        """Print the headings of the rows that `measure` prints."""
        print(f"{'Work':16}{'Input':32}{'Command s':>9}{'GB':>7}{'API s':>9}")

    def measure(
        self,
        work: str,
        size: str,
        folder: Input,
        arguments: str = "",
        call: Callable[[], object] | None = None,
        target: Cost | None = None,
    ) -> Cost | None:
        """Time `harvest WORK ARGUMENTS`, and the `call` that does the same in this process."""
        if not self.wants(work):
            return None
        cost = self._time_command(work, arguments, folder)
        api = "–"
        if call and not self.once:
            repeats = 2 if cost.seconds < QUICK_CALL else 1
            api = f"{min(_time_call(call, folder()) for _ in range(repeats)):.2f}"
        print(f"{work:16}{size:32}{cost.seconds:9.2f}{cost.gigabytes:7.2f}{api:>9}", flush=True)
        if target:
            holds = cost.seconds <= target.seconds and cost.gigabytes <= target.gigabytes
            self._judge(f"at most {target.seconds} s and {target.gigabytes} GB", holds)
        return cost

    def against(self, peer: str, ratio: float, target: float) -> None:
        """Report how many times as fast as a peer Harvest was."""
        self._judge(f"{ratio:.1f} times as fast as {peer}; the target is {target}", ratio >= target)

    def _time_command(self, work: str, arguments: str, folder: Input) -> Cost:
        """A quick command, or one that may have compiled, gets the median of three more runs."""
        argv = [HARVEST, *work.split(), *arguments.split()]
        first = run_process(argv, folder())
        was_compiled = work in self._compiled
        self._compiled.add(work)
        if self.once or (was_compiled and first.seconds >= QUICK_COMMAND):
            return first
        costs = [run_process(argv, folder()) for _ in range(3)]
        return Cost(
            statistics.median(cost.seconds for cost in costs),
            statistics.median(cost.gigabytes for cost in costs),
        )

    def _judge(self, claim: str, holds: bool) -> None:
        print(f"  {claim}: {'holds' if holds else 'MISSED'}", flush=True)
        if not holds:
            self.missed.append(claim)


def _time_call(call: Callable[[], object], folder: Path) -> float:
    with chdir(folder):
        start = time.perf_counter()
        call()
        return time.perf_counter() - start
