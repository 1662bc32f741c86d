/* Evicts by the policy, just before Redis would evict by its own. Call only between commands. */
#pragma once

#include "redis_api.h"

extern unsigned long long evictions;

void evict_seed(uint64_t seed);
/* Returns how many keys went. `ahead` also makes room for the next large value. */
unsigned evict_to_target(Context *context, bool ahead);
