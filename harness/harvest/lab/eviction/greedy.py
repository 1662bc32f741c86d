"""The paper's contextual-bandit evictor, which takes the best immediate reward."""

from collections.abc import Sequence

import numpy as np

from harvest.bandits import vowpal
from harvest.bandits.trained import Trained
from harvest.core.arrays import Floats
from harvest.core.errors import InputError
from harvest.eviction.policy import interpreter as eviction
from harvest.eviction.policy.format import EvictionFeature, EvictionPolicy, ItemTerm, LowestOfSample
from harvest.eviction.trace.module_log import Evictions

# Gaps are cut off at this quantile of those that were seen to end.
HORIZON_QUANTILE = 0.95


def time_to_next_access(evictions: Evictions) -> tuple[np.ndarray, Floats]:
    """Return which evictions have a known reward, and that reward, from 0 to 1.

    The reward is the gap, up to a horizon. A victim never seen again earns the whole horizon,
    if the log ran that long. Evictions closer to the log's end are all left out: keeping the
    ones that did come back would favour short gaps.
    """
    ended = evictions.gap[~evictions.censored]
    horizon = np.quantile(ended, HORIZON_QUANTILE) if len(ended) else np.inf
    known = evictions.observed >= horizon
    if not known.any():
        raise InputError("No evicted key was read again. Collect a longer log.")
    return known, np.minimum(evictions.gap[known], horizon) / horizon


def train_evictor(
    evictions: Evictions, features: Sequence[EvictionFeature]
) -> Trained[EvictionPolicy]:
    """Predict each candidate's time to next access, and evict the longest."""
    known, reward = time_to_next_access(evictions)
    counters = {name: values[known] for name, values in evictions.counters.items()}
    samples = counters["size"].shape[1]
    # Standardised features keep SGD from mistaking a feature's level for the intercept.
    columns = [eviction.feature(name, counters) for name in features]
    means = np.array([column.mean() for column in columns])
    scales = np.array([column.std() or 1 for column in columns])
    standardised = [
        (column - mean) / scale for column, mean, scale in zip(columns, means, scales, strict=True)
    ]
    # Vowpal Wabbit's feature 0 is the intercept.
    actions = [
        [(0, 1.0), *enumerate((column[:, slot] for column in standardised), start=1)]
        for slot in range(samples)
    ]
    # The log has the victim first among its candidates.
    victims = np.zeros(len(reward), int)
    model = vowpal.fit(actions, victims, -reward, evictions.propensity[known])

    slopes = model.weights[1:] / scales
    terms = [ItemTerm(weight=model.weights[0] - slopes @ means)]
    for name, slope in zip(features, slopes, strict=True):
        terms.append(ItemTerm(weight=slope, features=(name,)))
    policy = EvictionPolicy(score=tuple(terms), rule=LowestOfSample(samples=samples))
    return Trained(policy, model.export_error(eviction.scores(policy, counters)))
