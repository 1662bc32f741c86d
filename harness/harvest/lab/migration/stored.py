"""The `small` suite's settings, and what it stores for each seed."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from harvest.balancing.policy.format import BalancingPolicy
from harvest.lab.migration.site_workload import SITES, Workload
from harvest.migration.pairing import side_by_side
from harvest.migration.policy import LoadIndices
from harvest.migration.replay import Cases, Delays, cases_for
from harvest.migration.utilisation import Measurements, read_measurements

# Of Table II: the overhead of migration and the interval between indices, in milliseconds.
Cell = tuple[int, int]
CELLS: list[Cell] = list(product((100, 500, 2000, 5000), (100, 500, 1000)))
COPIES = (4, 4, 3, 2)
ORIGINALS = [name for name, copies in zip(SITES, COPIES, strict=True) for _ in range(copies)]
SERVERS = [str(place + 1) for place in range(len(ORIGINALS))]


def delays_of(cell: Cell) -> Delays:
    return Delays(migration=cell[0] / 1000, interval=cell[1] / 1000, propagation=0.02)


class Settings(BaseModel):
    """Searches are `compared` in some cells, after each of `budgets`. Others are run `live`."""

    workload: Workload
    first_seed: int = 0
    seeds: int
    tests: int
    budgets: list[int]
    compared: list[Cell]
    live: list[Cell]
    clusters: int

    def stored_in(self, folder: Path) -> list["Seed"]:
        numbers = range(self.first_seed, self.first_seed + self.seeds)
        return [Seed(folder / f"seed-{number}", number, self.workload) for number in numbers]


@dataclass(frozen=True)
class Seed:
    folder: Path
    number: int
    workload: Workload

    @cached_property
    def _parts(self) -> tuple[Measurements, Measurements]:
        measured = read_measurements(self.folder / "table.parquet")
        return measured.split(self.workload.held_out / self.workload.patterns)

    @property
    def training(self) -> Measurements:
        return self._parts[0]

    @property
    def held_out(self) -> Measurements:
        return self._parts[1]

    @cached_property
    def indices(self) -> LoadIndices:
        return LoadIndices.model_validate_json((self.folder / "indices.json").read_bytes())

    def policy_file(self, cell: Cell) -> Path:
        return self.folder / "policy-{}-{}.json".format(*cell)

    def policy(self, cell: Cell) -> BalancingPolicy:
        return BalancingPolicy.model_validate_json(self.policy_file(cell).read_bytes())

    def live(self, cell: Cell) -> Path:
        return self.folder.parent / "live-{}-{}".format(*cell) / self.folder.name

    def runs(self, part: Measurements) -> np.ndarray:
        return side_by_side(part, COPIES, self.number)

    def cases(self, part: Measurements, cell: Cell, runs: np.ndarray | None = None) -> Cases:
        runs = self.runs(part) if runs is None else runs
        return cases_for(self.indices, part, runs, delays_of(cell), self.number)
