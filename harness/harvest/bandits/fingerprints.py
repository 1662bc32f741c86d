"""A fingerprint lets a policy recognise the rows that trained it, so that they never score it."""

import hashlib
from collections.abc import Iterable

import numpy as np

from harvest.bandits.policy import FittedTo
from harvest.core.arrays import Floats
from harvest.core.errors import InputError

# Stored policy files depend on both of these.
DECIMALS = 9
DIGEST_LENGTH = 16


def fingerprint(cost: Floats) -> FittedTo:
    """Return the fingerprint of the rows that have these costs."""
    digest = hashlib.sha256(np.round(cost, DECIMALS).tobytes()).hexdigest()
    return FittedTo(rows=len(cost), digest=digest[:DIGEST_LENGTH])


def rows_seen(fingerprints: Iterable[FittedTo | None], cost: Floats) -> int:
    """Count the leading rows of a log that trained any of the policies with these fingerprints."""
    seen = 0
    for fitted_to in fingerprints:
        if fitted_to is not None and fitted_to == fingerprint(cost[: fitted_to.rows]):
            seen = max(seen, fitted_to.rows)
    if seen == len(cost):
        raise InputError("The policy was trained on all these rows. Score it on later ones.")
    return seen
