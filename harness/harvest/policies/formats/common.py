"""What the policy files of all systems share."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from harvest.files import write_whole

MAX_FACTORS = 4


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
