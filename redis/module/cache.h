/* What a policy knows of a cache. With choice.c, this is the C interpreter of eviction policies,
 * whose twin is harvest/eviction/policy/interpreter.py. It knows nothing of Redis. */
#pragma once

#include "index.h"
#include "reuse.h"

typedef struct {
    Policy policy;
    uint64_t clock;
    Index index;
    Id oldest, newest; /* of the remembered keys */
    uint32_t aged_item, aged_ghost, hand;
    uint8_t model, models; /* the mark of up-to-date items, and how many models there have been */
    Trends trends;
} Cache;

void cache_init(Cache *cache, const Policy *policy);
/* Items are brought up to date with the new policy as they are met. */
void cache_set_policy(Cache *cache, const Policy *policy);
void cache_update_item(Cache *cache, Item *item);
/* NULL unless the key is resident. */
Item *cache_find(const Cache *cache, uint64_t key);
/* Returns the item, or NULL on a miss. */
Item *cache_read(Cache *cache, uint64_t key);
/* An item that was not resident has no name yet. */
Item *cache_write(Cache *cache, uint64_t key, uint32_t size);
void cache_remove(Cache *cache, Item *item);
