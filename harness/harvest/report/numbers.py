"""How a figure is written in a table."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    pass


def number(value: float | None, style: str = ".3f") -> str:
    return "–" if value is None or not math.isfinite(value) else format(value, style)
