"""The paper's two contextual-bandit policies, which take the best immediate reward."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from harvest.arrays import Floats
from harvest.errors import InputError
from harvest.learners import vowpal
from harvest.logs.module import Evictions
from harvest.logs.upstreams import UpstreamLog
from harvest.policies import balancing, eviction
from harvest.policies.formats.balancing import BalancingPolicy, ServerTerm
from harvest.policies.formats.common import Lowest
from harvest.policies.formats.eviction import (
    EvictionFeature,
    EvictionPolicy,
    ItemTerm,
    LowestOfSample,
)
from harvest.policies.programs import program_for

P = TypeVar("P", BalancingPolicy, EvictionPolicy)

# Gaps are cut off at this quantile of those that were seen to end.
HORIZON_QUANTILE = 0.95


@dataclass(frozen=True)
class Trained(Generic[P]):
    """`export_error` is how far the policy's scores are from Vowpal Wabbit's, at most."""

    policy: P
    export_error: float


def train_balancer(log: UpstreamLog, propensity: Floats) -> Trained[BalancingPolicy]:
    """Predict each server's latency from its open connections, and send to the lowest."""
    servers, connections = log.servers, log.connections
    actions: list[list[vowpal.Feature]] = [
        [(2 * n, 1.0), (2 * n + 1, connections[:, n])] for n in range(len(servers))
    ]
    chosen, latency = log.decisions["server"].to_numpy(), log.decisions["latency"].to_numpy()
    model = vowpal.fit(actions, chosen, latency, propensity)
    terms = []
    for server, (base, slope) in zip(servers, model.weights.reshape(-1, 2), strict=True):
        terms.append(ServerTerm(weight=base, server=server))
        terms.append(ServerTerm(weight=slope, features=("connections",), server=server))
    policy = BalancingPolicy(servers=tuple(servers), score=tuple(terms), rule=Lowest())
    scores = balancing.along_log(program_for(policy, servers), connections, balancing.SCORE)
    return Trained(policy, model.export_error(scores))


def time_to_next_access(evictions: Evictions) -> tuple[np.ndarray, Floats]:
    """Which evictions have a known reward, and that reward, from 0 to 1.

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
    actions = [
        [(0, 1.0), *((n + 1, (c[:, slot] - means[n]) / scales[n]) for n, c in enumerate(columns))]
        for slot in range(samples)
    ]
    model = vowpal.fit(actions, np.zeros(len(reward), int), -reward, evictions.propensity[known])
    slopes = model.weights[1:] / scales
    terms = [ItemTerm(weight=model.weights[0] - slopes @ means)]
    terms += [
        ItemTerm(weight=w, features=(name,)) for name, w in zip(features, slopes, strict=True)
    ]
    policy = EvictionPolicy(score=tuple(terms), rule=LowestOfSample(samples=samples))
    return Trained(policy, model.export_error(eviction.scores(policy, counters)))
