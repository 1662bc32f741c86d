/* Evicts by the policy, just before Redis would evict by its own. */
#pragma once

#include "redis_api.h"

typedef struct {
    unsigned long long evicted;
    unsigned long long spared; /* times that the policy chose a key in constant use */
} EvictionCounts;

extern EvictionCounts eviction_counts;

/* Whether Redis would start its own eviction within a few writes, and the module may step in. */
bool evict_is_urgent(Context *context);

/* Evicts until memory is below the target, and returns how many keys went. With `look_ahead` it
 * also makes room for the next large value. Call only between commands, with no notes waiting. */
unsigned evict_to_target(Context *context, bool look_ahead);
