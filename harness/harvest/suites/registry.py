"""The suites by name. Each is a module here that runs servers, and analyses what they left."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from harvest.errors import InputError

if TYPE_CHECKING:
    from harvest.report.findings import Findings
    from harvest.testbed.runtime import Testbed

SUITES = {
    "table2": "Mean latency of balancing policies on Nginx, offline against online",
    "table3": "Hit rates of eviction policies on Redis, with big and small items",
}
DEFAULT = ("table2", "table3")


class Suite(Protocol):
    def run(self, testbed: "Testbed", folder: Path, seed: int, quick: bool) -> None: ...

    def analyse(self, folder: Path, quick: bool) -> "Findings": ...


def find_suite(name: str) -> Suite:
    if name not in SUITES:
        raise InputError(f"There is no suite named {name!r}. Choose from: {', '.join(SUITES)}.")
    return import_module(f"harvest.suites.{name.replace('-', '_')}")
