"""Well-known eviction policies, written as policy files."""

from harvest.eviction.policy.format import MAX_SAMPLES, EvictionPolicy, ItemTerm, LowestOfSample

REDIS_DEFAULT_SAMPLES = 5

RANDOM_EVICTION = EvictionPolicy(score=(), rule=LowestOfSample(samples=REDIS_DEFAULT_SAMPLES))
FREQ_SIZE = EvictionPolicy(
    score=(
        ItemTerm(weight=1, features=("log_frequency",)),
        ItemTerm(weight=-1, features=("log_size",)),
    ),
    rule=LowestOfSample(samples=MAX_SAMPLES),
)


def _swept(history: float, **weights: float) -> EvictionPolicy:
    score = [{"weight": weight, "features": [name]} for name, weight in weights.items()]
    rule = {"kind": "sweep", "samples": 32}
    return EvictionPolicy.model_validate({"score": score, "rule": rule, "history": history})


# What a learned policy has to beat.
SIMPLE_RULES = {
    "freq_size": FREQ_SIZE,
    "recency": _swept(0, idle=-1),
    "recency_size": _swept(0, log_idle=-1, log_size=-1),
    "freq_recency_size": _swept(1, log_frequency=1, log_idle=-1, log_size=-1),
}
