"""What the policy files of all systems share."""

from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from harvest.core.errors import InputError
from harvest.core.files import read_small, write_whole

MAX_FACTORS = 4
MOST_MEGABYTES = 16

T = TypeVar("T")


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class PolicyFile(Part):
    format: Literal[1] = 1

    def text(self) -> str:
        return self.model_dump_json(indent=2, exclude_none=True) + "\n"

    def save(self, path: Path) -> None:
        write_whole(path, self.text())


class Lowest(Part):
    """The lowest score. Ties are split evenly."""

    kind: Literal["lowest"] = "lowest"


def read_policy(path: Path, schema: TypeAdapter[T]) -> T:
    """Read a policy file, and name the first place where it departs from the schema."""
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


class _Header(BaseModel):
    system: str


def system_of(path: Path) -> str:
    """The system that a policy file is for."""
    return read_policy(path, TypeAdapter(_Header)).system
