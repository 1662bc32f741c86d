"""The interface of a suite: an experiment that fills a folder, and an analysis of that folder.

The two are apart so that `harvest report` can analyse a stored run again, without servers.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harvest.lab.balancing.scenario import Scenario
from harvest.lab.runtime.testbed import Testbed
from harvest.report.findings import Findings


@dataclass(frozen=True)
class Options:
    """What the user asked of a run. `scenarios` and `inputs` are empty unless they gave some."""

    seed: int
    quick: bool
    scenarios: Mapping[str, Scenario]
    inputs: Sequence[Path] = ()


@dataclass(frozen=True, kw_only=True)
class _Suite:
    """What all suites declare.

    `analyse` takes the suite's folder, and whether the run was quick. A suite that takes
    `--input` says in `input_kind` what the file should be.
    """

    analyse: Callable[[Path, bool], Findings]
    takes_scenarios: bool = False
    input_kind: str | None = None


@dataclass(frozen=True, kw_only=True)
class LiveSuite(_Suite):
    """A suite that fills its folder by running real servers."""

    run: Callable[[Testbed, Path, Options], None]


@dataclass(frozen=True, kw_only=True)
class OfflineSuite(_Suite):
    """A suite that fills its folder without any server."""

    run: Callable[[Path, Options], None]


Suite = LiveSuite | OfflineSuite
