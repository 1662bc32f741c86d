"""The `small` suite's settings, and what it stores for each seed."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from harvest.balancing.policy.format import BalancingPolicy
from harvest.lab.migration.site_workload import SITES, Workload
from harvest.migration.pairing import side_by_side
from harvest.migration.policy import LoadIndices
from harvest.migration.replay import Cases, Delays, cases_for
from harvest.migration.utilisation import Measurements, read_measurements

# The paper's 13 sites are so many copies of each of its four machines.
COPIES = (4, 4, 3, 2)
ORIGINALS = [name for name, copies in zip(SITES, COPIES, strict=True) for _ in range(copies)]
SERVERS = [str(place + 1) for place in range(len(ORIGINALS))]
PROPAGATION_SECONDS = 0.02


class Cell(NamedTuple):
    """A cell of Table II: the overhead of migration, M, and the interval between indices, I."""

    migration_ms: int
    interval_ms: int

    @property
    def delays(self) -> Delays:
        """The same in seconds, with the time that an index takes to arrive."""
        return Delays(self.migration_ms / 1000, self.interval_ms / 1000, PROPAGATION_SECONDS)

    @property
    def name(self) -> str:
        """The cell's part of a file's name."""
        return f"{self.migration_ms}-{self.interval_ms}"


CELLS = [Cell(*times) for times in product((100, 500, 2000, 5000), (100, 500, 1000))]


class Settings(BaseModel):
    """The size of a run.

    Each policy is learned in so many `tests`. Searches are `compared` in some cells, after each of
    `budgets`. Others are run `live`, on so many `clusters` of 13 sites.
    """

    workload: Workload
    first_seed: int = 0
    seeds: int
    tests: int
    budgets: list[int]
    compared: list[Cell]
    live: list[Cell]
    clusters: int

    def stored_in(self, folder: Path) -> list["Seed"]:
        """Return the run's seeds, whose folders are in the suite's."""
        numbers = range(self.first_seed, self.first_seed + self.seeds)
        return [Seed(folder / f"seed-{number}", number, self.workload) for number in numbers]


@dataclass(frozen=True)
class Seed:
    """One repeat of the experiment, with its own load patterns and jobs, and its files."""

    folder: Path
    number: int
    workload: Workload

    @cached_property
    def _parts(self) -> tuple[Measurements, Measurements]:
        measured = read_measurements(self.folder / "table.parquet")
        return measured.split(self.workload.held_out / self.workload.patterns)

    @property
    def training(self) -> Measurements:
        """The load patterns that indices and policies are learned on."""
        return self._parts[0]

    @property
    def held_out(self) -> Measurements:
        """The load patterns that they are scored on."""
        return self._parts[1]

    @cached_property
    def indices(self) -> LoadIndices:
        """The learned load indices."""
        return LoadIndices.model_validate_json((self.folder / "indices.json").read_bytes())

    def policy_file(self, cell: Cell) -> Path:
        """Return where the policy for a cell is kept."""
        return self.folder / f"policy-{cell.name}.json"

    def policy(self, cell: Cell) -> BalancingPolicy:
        """Read the policy that was learned for a cell."""
        return BalancingPolicy.model_validate_json(self.policy_file(cell).read_bytes())

    def live(self, cell: Cell) -> Path:
        """Return the folder of this seed's live run in a cell."""
        return self.folder.parent / f"live-{cell.name}" / self.folder.name

    def runs(self, part: Measurements) -> np.ndarray:
        """Choose, for each job and moment, which timed run stands for each of the 13 sites."""
        return side_by_side(part, COPIES, self.number)

    def cases(self, part: Measurements, cell: Cell, runs: np.ndarray | None = None) -> Cases:
        """Return what each site knew, and how long it took, for those runs."""
        if runs is None:
            runs = self.runs(part)
        return cases_for(self.indices, part, runs, cell.delays, self.number)


@dataclass(frozen=True)
class Learning:
    """How long one seed took to learn its indices and all its policies."""

    seconds: float
