"""Well-known eviction policies, written as policy files."""

from harvest.eviction.policy.format import (
    MAX_SAMPLES,
    EvictionFeature,
    EvictionPolicy,
    ItemTerm,
    LowestOfSample,
)

REDIS_DEFAULT_SAMPLES = 5
SWEEP_SAMPLES = 32

RANDOM_EVICTION = EvictionPolicy(score=(), rule=LowestOfSample(samples=REDIS_DEFAULT_SAMPLES))
FREQ_SIZE = EvictionPolicy(
    score=(
        ItemTerm(weight=1, features=("log_frequency",)),
        ItemTerm(weight=-1, features=("log_size",)),
    ),
    rule=LowestOfSample(samples=MAX_SAMPLES),
)


def _sweeping(weights: dict[EvictionFeature, float], history: float) -> EvictionPolicy:
    score = tuple(ItemTerm(weight=weight, features=(name,)) for name, weight in weights.items())
    rule = LowestOfSample(kind="sweep", samples=SWEEP_SAMPLES)
    return EvictionPolicy(score=score, rule=rule, history=history)


# What a learned policy has to beat.
SIMPLE_RULES = {
    "freq_size": FREQ_SIZE,
    "recency": _sweeping({"idle": -1}, history=0),
    "recency_size": _sweeping({"log_idle": -1, "log_size": -1}, history=0),
    "freq_recency_size": _sweeping({"log_frequency": 1, "log_idle": -1, "log_size": -1}, history=1),
}
