"""This module writes a figure for a table's cell."""

import math

NO_FIGURE = "–"


def number(value: float | None, style: str = ".3f") -> str:
    """Format a figure, or give a dash where there is none or it is unbounded."""
    if value is None or not math.isfinite(value):
        return NO_FIGURE
    return format(value, style)
