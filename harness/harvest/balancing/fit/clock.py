"""What the log's clock leaves open.

Nginx measures durations in milliseconds. Its time stamps are in milliseconds too with `$msec`, and
otherwise in whole seconds. Lines are written as requests end, so even then their order is known.
"""

import numpy as np

from harvest.core.arrays import Floats

MS_PER_SECOND = 1000
# The clock's resolution, in seconds.
TICK = 0.001


def spread_over_seconds(end: Floats, others: Floats | None = None) -> Floats:
    """Keep only each time's second and its order, and space each second's times evenly.

    `others` are further times, in order, that take up places in those seconds.
    """
    order = end.argsort()
    ordered = end[order]
    merged = ordered
    place = np.arange(len(end))
    if others is not None:
        merged = np.sort(np.concatenate([ordered, others]), kind="stable")
        place += others.searchsorted(ordered)

    second = np.floor(ordered)
    first_place = merged.searchsorted(second)
    places = merged.searchsorted(second + 1) - first_place
    spread = np.empty(len(end))
    spread[order] = second + (place - first_place + 0.5) / places
    return spread


def scatter_over_seconds(end: Floats, random: np.random.Generator) -> Floats:
    """Keep only each time's second and its order, and leave the gaps to chance."""
    scattered = np.empty(len(end))
    scattered[end.argsort()] = np.sort(np.floor(end) + random.random(len(end)))
    return scattered
