/* Evicts by the policy, just before Redis would evict by its own. Call only between commands. */
#pragma once

#include "redis_api.h"

extern unsigned long long evictions;

void evict_seed(uint64_t seed);
/* The share of maxmemory that eviction brings the server down to. */
float evict_target(void);
/* Returns how many keys went. */
unsigned evict_to_target(Context *context);
