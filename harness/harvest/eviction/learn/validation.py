"""Validation decides whether a policy clearly beats another, from their hits on the same reads.

Only the reads that one hit and the other missed tell them apart. A clear win passes three tests:
it is large enough to be worth a change, it is not the luck of a few keys, and it is not the work
of one burst.
"""

import numpy as np

from harvest.core.intervals import block_means

# The share of the rival's misses that a policy must avoid.
LEAST_MISSES_AVOIDED = 0.01
# Training takes the best of up to a dozen candidates, so two would let noise through too often.
LEAST_STANDARD_ERRORS = 3


def clearly_beats(hits: np.ndarray, rival_hits: np.ndarray, keys: np.ndarray) -> bool:
    """Tell whether `hits` are clearly more than `rival_hits`, on reads of these `keys`."""
    gains = np.subtract(hits, rival_hits, dtype=float)
    is_worth_a_change = gains.sum() >= LEAST_MISSES_AVOIDED * np.count_nonzero(~rival_hits)

    # One key's reads hit or miss together, so each key counts as one observation. Between equal
    # policies, each key's gain would be as likely a loss.
    gain_by_key = np.bincount(keys, weights=gains)
    standard_error = np.sqrt(gain_by_key @ gain_by_key)
    is_beyond_luck = gains.sum() > LEAST_STANDARD_ERRORS * standard_error

    gain_by_stretch = block_means(gains)
    is_steady = np.count_nonzero(gain_by_stretch > 0) > np.count_nonzero(gain_by_stretch < 0)
    return bool(is_worth_a_change and is_beyond_luck and is_steady)
