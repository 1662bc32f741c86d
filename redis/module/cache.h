/* What a policy knows of a cache. With choice.c, this is the C interpreter of eviction policies,
 * whose twin is harvest/eviction/policy/interpreter.py. It knows nothing of Redis. */
#pragma once

#include "index.h"
#include "reuse.h"

typedef struct {
    Policy policy;
    uint64_t clock; /* counts requests */
    Index index;
    uint64_t resident_bytes; /* the sum of the items' sizes */
    Id oldest_ghost;
    Id newest_ghost;
    uint32_t hand;       /* the slot that a sweep has reached */
    uint32_t aged_item;  /* the slots that age_records() has reached */
    uint32_t aged_ghost;
    uint8_t model;       /* the mark of items that are up to date with the policy */
    uint8_t models;      /* how many reuse models there have been */
    Trends trends;
} Cache;

/* Starts with no keys. The policy and the clock stay. Any earlier index must have been freed. */
void cache_start_empty(Cache *cache);

/* Changes the policy. Each item is brought up to date with it when it is next met. */
void cache_set_policy(Cache *cache, const Policy *policy);
void cache_update_item(Cache *cache, Item *item);

/* Returns the key's item, or NULL unless it is resident. This is no request. */
Item *cache_find(const Cache *cache, uint64_t key);

/* Returns the item, or NULL on a miss. */
Item *cache_read(Cache *cache, uint64_t key);

/* Returns the item. One that was not resident has no name yet. */
Item *cache_write(Cache *cache, uint64_t key, uint32_t size);

/* Turns the item into a ghost. */
void cache_remove(Cache *cache, Item *item);

/* Requests since the item was last used. */
static inline uint32_t cache_idle_time(const Cache *cache, const Item *item) {
    return (uint32_t)cache->clock - item->record.used;
}
