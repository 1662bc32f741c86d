"""The list of suites.

To add one, write a module whose `SUITE` is a `LiveSuite` or an `OfflineSuite`, and give it an entry
here. A module is imported only when its suite is wanted, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from harvest.core.errors import InputError

if TYPE_CHECKING:
    from harvest.lab.suite import Suite


class Entry(NamedTuple):
    """A suite's module, under `harvest.lab`, and what the suite measures."""

    module: str
    measures: str


SUITES = {
    "table2": Entry(
        "balancing.table2", "Mean latency of balancing policies on Nginx, offline against online"
    ),
    "table3": Entry(
        "eviction.table3", "Hit rates of eviction policies on Redis, with big and small items"
    ),
    "accuracy": Entry(
        "balancing.accuracy", "Every estimator against ground truth, on each balancing scenario"
    ),
    "exploration": Entry(
        "balancing.exploration", "Which kind of exploration lets a log predict a collapse"
    ),
    "balancing": Entry(
        "balancing.balancing", "Learned balancing policies against Nginx's best, on each scenario"
    ),
    "drift": Entry(
        "balancing.drift", "A server slows down, and a loop of training and deploying recovers"
    ),
    "hierarchy": Entry(
        "balancing.hierarchy",
        "An edge Nginx over clusters, learned level by level, against one flat policy",
    ),
    "staleness": Entry("balancing.staleness", "What it costs when servers report their load late"),
    "eviction": Entry("eviction.eviction", "Learned eviction against stock Redis, at equal memory"),
    "small": Entry(
        "migration.small", "Learned load indices and migration policies, offline and live"
    ),
    "machine-health": Entry(
        "waiting.machine_health",
        "How long to wait for an unresponsive machine, and how much data that takes",
    ),
    "timeout": Entry(
        "timeouts.timeout", "Time-outs and retries predicted from a log, against live Nginx"
    ),
}
DEFAULT = ("table2", "table3")


def find_suite(name: str) -> "Suite":
    """Import and return the suite of this name."""
    if name not in SUITES:
        raise InputError(f"There is no suite named {name!r}. Choose from: {', '.join(SUITES)}.")
    suite: Suite = import_module(f"harvest.lab.{SUITES[name].module}").SUITE
    return suite
