"""Test vectors on disk, and the record of whether an interpreter agreed with Python on them."""

from dataclasses import dataclass
from pathlib import Path

from harvest.core.policy_file import PolicyFile
from harvest.core.vectors import Vector
from harvest.lab import checks
from harvest.lab.records import load_record, save_record
from harvest.report.findings import Check

POLICY_FILE = "policy.json"
EVENTS_FILE = "events.txt"
# Vowpal Wabbit computes in single precision.
EXPORT_TOLERANCE = 1e-5


def write_vector(folder: Path, policy: PolicyFile, vector: Vector) -> None:
    """Write the two files that an interpreter under test reads, into a new folder."""
    folder.mkdir(parents=True)
    policy.save(folder / POLICY_FILE)
    (folder / EVENTS_FILE).write_text("\n".join(vector.events) + "\n")


@dataclass(frozen=True)
class Conformance:
    """How faithfully a server runs a suite's policies.

    `disagreements` counts the choices in which its interpreter differed from Python's.
    `export_error` is the most by which a policy file's score differed from Vowpal Wabbit's.
    """

    disagreements: int
    export_error: float

    def save(self, folder: Path) -> None:
        """Keep the record in a suite's folder."""
        save_record(folder / "conformance.json", self)


def conformance_checks(folder: Path, language: str) -> list[Check]:
    """Check the `Conformance` that a suite's folder holds."""
    stored = load_record(folder / "conformance.json", Conformance)
    return [
        checks.at_most(
            f"{language} chooses as Python does (disagreements)", stored.disagreements, 0
        ),
        checks.at_most(
            "The exported model scores as Vowpal Wabbit does (largest difference)",
            stored.export_error,
            EXPORT_TOLERANCE,
        ),
    ]
