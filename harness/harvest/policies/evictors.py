"""Well-known eviction policies, written as policy files."""

from harvest.policies.formats.eviction import MAX_SAMPLES, EvictionPolicy, ItemTerm, LowestOfSample

REDIS_DEFAULT_SAMPLES = 5

RANDOM_EVICTION = EvictionPolicy(score=(), rule=LowestOfSample(samples=REDIS_DEFAULT_SAMPLES))
FREQ_SIZE = EvictionPolicy(
    score=(
        ItemTerm(weight=1, features=("log_frequency",)),
        ItemTerm(weight=-1, features=("log_size",)),
    ),
    rule=LowestOfSample(samples=MAX_SAMPLES),
)
