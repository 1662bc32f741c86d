"""Finds when a server's speed changed, from the work that its requests seem to have had."""

import numpy as np

from harvest.balancing.fit.incidents import Incidents
from harvest.core.arrays import Floats
from harvest.core.compiled import compiled

# A change of speed must be this large. Smaller ones come and go on any real machine.
LEAST_CHANGE = 0.15
# It must be this sure, in units of chi-squared. The bar is high as thousands of spells are tried.
LEAST_EVIDENCE = 28.0
# And it must last for this many requests, or a few heavy ones would pass for it.
LEAST_REQUESTS = 40
# Past this many, changes of speed would be explaining what the model fails to.
MOST_CHANGES = 20
# To save time, spells are tried at this many places within their own length, and each length is
# longer than the last by one part in LENGTH_STEPS.
PLACE_STEPS = 16
LENGTH_STEPS = 12
# A change is judged by the load that this many of its first requests met.
ONSET = 7
# These keep logarithms and quotients finite where a model leaves requests no work.
LEAST_ROOT = 0.05
LEAST_NOISE = 1e-6


def find_speeds(start: Floats, relative_work: Floats, crowded: np.ndarray) -> Incidents:
    """Find a server's changes of speed. The longest spell is taken to be at the usual speed.

    The arguments are by request, in order: when it came, its work over its class's mean, and
    whether it met more than the server's calm load.
    """
    if len(start) < 2 * LEAST_REQUESTS or relative_work.max() <= 0:
        return Incidents()
    # Roots tame heavy tails, and unlike logarithms they take a work of 0.
    roots = np.sqrt(np.maximum(relative_work, 0))
    # Twice a relative change in the root is about the relative change in the work.
    cuts = _change_points(2 * roots / roots.mean())
    if len(cuts) == 1:
        return Incidents()

    lengths = np.diff(cuts, append=len(roots))
    levels = np.maximum(np.add.reduceat(roots, cuts) / lengths, LEAST_ROOT) ** 2
    kept = [0]
    for spell in range(1, len(cuts)):
        is_like = np.abs(np.log(levels[kept] / levels[spell])) < LEAST_CHANGE
        if is_like[-1]:
            continue
        # A return to an earlier speed comes under load as a rule, since the slow spell left it.
        own = slice(cuts[spell], cuts[spell] + lengths[spell])
        if is_like.any() or _came_by_itself(
            roots[own], crowded[own], levels[spell], levels[kept[-1]]
        ):
            kept.append(spell)

    usual_level = levels[kept][lengths[kept].argmax()]
    since = np.append(0, start[cuts[kept[1:]]])
    return Incidents(since, usual_level / levels[kept])


def _came_by_itself(roots: Floats, crowded: np.ndarray, level: float, level_before: float) -> bool:
    """Whether a spell's new level of work is more than the effect of its load."""
    if crowded[:ONSET].mean() >= 0.5:
        return False
    if crowded.mean() <= 0.5:
        return True
    # Most of its requests were crowded, so the few others must show the change too.
    calm_root = roots[~crowded].mean()
    return bool(abs(calm_root - np.sqrt(level)) < abs(calm_root - np.sqrt(level_before)))


@compiled
def _change_points(values: Floats) -> np.ndarray:
    """The places at which spells of a steady mean begin, by circular binary segmentation.

    It cuts out the spell that differs most from its surroundings, and goes on with each piece.
    """
    total = np.append(0.0, np.cumsum(values))
    # Neighbours' differences give the variance, whatever the changes of mean.
    noise = max(np.mean((values[1:] - values[:-1]) ** 2) / 2, LEAST_NOISE)
    cuts = [0]
    pieces = [(0, len(values))]
    while pieces and len(cuts) <= MOST_CHANGES:
        low, high = pieces.pop(0)
        edges = [low]
        for edge in _most_unlike_spell(total, low, high, noise):
            if low + LEAST_REQUESTS <= edge <= high - LEAST_REQUESTS:
                edges.append(edge)
        edges.append(high)
        if len(edges) == 2:
            continue
        for place in range(1, len(edges) - 1):
            edges[place] = _best_cut(total, edges[place - 1], edges[place + 1])
            cuts.append(edges[place])
        for place in range(len(edges) - 1):
            pieces.append((edges[place], edges[place + 1]))
    return np.sort(np.array(cuts))


@compiled
def _most_unlike_spell(total: Floats, low: int, high: int, noise: float) -> tuple[int, int]:
    """A spell's first place and the one past it, or all from `low` to `high` if none stands out."""
    size = high - low
    best = (low, high)
    best_evidence = LEAST_EVIDENCE
    length = LEAST_REQUESTS
    while length <= size - LEAST_REQUESTS:
        for first in range(low, high - length + 1, length // PLACE_STEPS):
            inside = total[first + length] - total[first]
            outside = total[high] - total[low] - inside
            gap = inside / length - outside / (size - length)
            evidence = gap * gap * length * (size - length) / size / noise
            if evidence > best_evidence and abs(gap) > LEAST_CHANGE:
                best = (first, first + length)
                best_evidence = evidence
        length += length // LENGTH_STEPS
    return best


@compiled
def _best_cut(total: Floats, low: int, high: int) -> int:
    """The exact place of the one change between `low` and `high`."""
    cut = np.arange(low + LEAST_REQUESTS, high - LEAST_REQUESTS + 1)
    mean_before = (total[cut] - total[low]) / (cut - low)
    mean_after = (total[high] - total[cut]) / (high - cut)
    gap = mean_before - mean_after
    return int(cut[np.argmax(gap * gap * (cut - low) * (high - cut))])
