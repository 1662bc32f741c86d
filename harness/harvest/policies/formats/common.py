"""What the policy files of all systems share."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

MAX_FACTORS = 4


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class PolicyFile(Part):
    format: Literal[1] = 1

    def save(self, path: Path) -> None:
        path.write_text(self.model_dump_json(indent=2, exclude_none=True) + "\n", encoding="utf-8")


class Lowest(Part):
    """The lowest score. Ties are split evenly."""

    kind: Literal["lowest"] = "lowest"
