"""Load indices and the policy that was tuned on them are two files that only work together."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from harvest.balancing.policy.format import BalancingPolicy
from harvest.core.errors import InputError
from harvest.core.files import write_together
from harvest.core.policy_file import read_policy, system_of
from harvest.migration.policy import LoadIndices
from harvest.migration.rules import is_migration_policy
from harvest.migration.utilisation import Measurements


@dataclass(frozen=True)
class Trained:
    """This is what one training makes: load indices, and a policy of thresholds on them."""

    indices: LoadIndices
    policy: BalancingPolicy

    @classmethod
    def load(cls, indices: LoadIndices | str | Path, policy: BalancingPolicy | str | Path) -> Self:
        """Read whichever of the two is given as a file, and refuse one of another kind."""
        return cls(_load_indices(indices), _load_policy(policy))

    @classmethod
    def found_in(cls, indices: Path, policy: Path) -> Self | None:
        """Return what these two files hold, or None unless an earlier training wrote them."""
        if not (indices.is_file() and policy.is_file()):
            return None
        try:
            return cls.load(indices, policy)
        except InputError:
            return None

    def save(self, indices: Path, policy: Path) -> None:
        """Write both files, or neither."""
        write_together({indices: self.indices.text(), policy: self.policy.text()})

    def aligned(self, measured: Measurements) -> Measurements:
        """Give a table's sites the indices' names for them, and its resources their order."""
        # As with any label in a table, letter case does not matter.
        known = {name.lower(): name for name in self.indices.sites}
        for site in measured.sites:
            if site.lower() not in known:
                raise InputError(
                    f"{measured.source} has the site {site}, which has no load index. Train again."
                )
        measured = replace(measured, sites=[known[site.lower()] for site in measured.sites])

        resources = list(self.indices.resources)
        if resources == measured.resources:
            return measured
        for resource in resources:
            if resource not in measured.resources:
                raise InputError(f"{measured.source} lacks the utilisation {resource}.")
        columns = [measured.resources.index(resource) for resource in resources]
        return replace(measured, resources=resources, use=measured.use[:, columns])


def _load_indices(given: LoadIndices | str | Path) -> LoadIndices:
    if isinstance(given, LoadIndices):
        return given
    if isinstance(given, str | Path) and system_of(Path(given)) == "load_indices":
        return read_policy(Path(given), TypeAdapter(LoadIndices))
    raise InputError(f"{given} holds no load indices. `harvest small train` writes them.")


def _load_policy(given: BalancingPolicy | str | Path) -> BalancingPolicy:
    name = "The policy"
    if isinstance(given, str | Path):
        name = str(given)
        if system_of(Path(given)) == "nginx":
            given = read_policy(Path(given), TypeAdapter(BalancingPolicy))
    if not (isinstance(given, BalancingPolicy) and is_migration_policy(given)):
        raise InputError(f"{name} is no migration policy. `harvest small train` writes one.")
    return given
