"""The suites by name. Each is a module here that runs servers, and analyses what they left."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from harvest.core.errors import InputError

if TYPE_CHECKING:
    from harvest.lab.balancing.scenario import Scenario
    from harvest.lab.runtime.testbed import Testbed
    from harvest.report.findings import Findings

SUITES = {
    "table2": "Mean latency of balancing policies on Nginx, offline against online",
    "table3": "Hit rates of eviction policies on Redis, with big and small items",
    "accuracy": "Every estimator against ground truth, on each balancing scenario",
    "exploration": "Which kind of exploration lets a log predict a collapse",
    "balancing": "Learned balancing policies against Nginx's best, on each scenario",
    "drift": "A server slows down, and a loop of training and deploying recovers",
    "hierarchy": "An edge Nginx over clusters, learned level by level, against one flat policy",
    "staleness": "What it costs when servers report their load late",
    "eviction": "Learned eviction against stock Redis, at equal memory",
    "small": "Learned load indices and migration policies, offline and live",
    "machine-health": "How long to wait for an unresponsive machine, and how much data that takes",
    "timeout": "Time-outs and retries predicted from a log, against live Nginx",
}
_SUBJECTS = {
    "table3": "eviction",
    "eviction": "eviction",
    "small": "migration",
    "machine-health": "waiting",
    "timeout": "timeouts",
}
DEFAULT = ("table2", "table3")


@dataclass(frozen=True)
class Options:
    """`scenarios` (by name) and `inputs` are the user's own, for the suites that take any."""

    seed: int
    quick: bool
    scenarios: "Mapping[str, Scenario]"
    inputs: Sequence[Path] = ()


class Suite(Protocol):
    def run(self, testbed: "Testbed", folder: Path, options: Options) -> None: ...

    def analyse(self, folder: Path, quick: bool) -> "Findings": ...


def find_suite(name: str) -> Suite:
    if name not in SUITES:
        raise InputError(f"There is no suite named {name!r}. Choose from: {', '.join(SUITES)}.")
    module = name.replace("-", "_")
    return import_module(f"harvest.lab.{_SUBJECTS.get(name, 'balancing')}.{module}")
