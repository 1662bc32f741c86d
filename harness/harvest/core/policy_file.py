"""A policy file is a policy as versioned JSON. This module has what those of all subjects share."""

from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from harvest.core.errors import InputError
from harvest.core.files import read_small, write_whole

# A term of a score multiplies at most this many features.
MAX_FACTORS = 4
MOST_MEGABYTES = 16

Parsed = TypeVar("Parsed")


class Part(BaseModel):
    """A part is any object in a policy file. It is immutable, and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class PolicyFile(Part):
    """This is the top of a policy file. Each subject adds a `system`, which names its kind."""

    format: Literal[1] = 1

    def text(self) -> str:
        """Return the file's JSON."""
        return self.model_dump_json(indent=2, exclude_none=True) + "\n"

    def save(self, path: str | Path) -> None:
        """Write the file, whole or not at all."""
        write_whole(Path(path), self.text())


class Lowest(Part):
    """This rule takes the choice with the lowest score. Ties are split evenly."""

    kind: Literal["lowest"] = "lowest"


class _Header(BaseModel):
    """This is as much of a policy file as tells its kind."""

    system: str


def read_policy(path: Path, schema: TypeAdapter[Parsed]) -> Parsed:
    """Read a policy file, or name the first place where it departs from the schema."""
    try:
        return schema.validate_json(read_small(path, MOST_MEGABYTES), strict=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        problem = f"{place}: {first['msg']}" if place else first["msg"]
        raise InputError(
            f"{path} is not a policy file that this version reads: {problem}. "
            "See docs/reference/policies.md for the format."
        ) from None


def system_of(path: Path) -> str:
    """Return the system that a policy file is for."""
    return read_policy(path, TypeAdapter(_Header)).system
