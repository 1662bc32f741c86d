/* The C interpreter of eviction policies. Its twin is harvest/policies/eviction.py.
 * It knows nothing of Redis, and allocates with malloc, which maxmemory does not count. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

#include "policy.h"

typedef struct Item {
    uint64_t key, stored, used;
    uint32_t size, hits, frequency, name_length;
    bool awaits_fill;
    char *name; /* NULL unless the item is resident */
    struct Item *next_in_bucket;
    union {
        size_t slot;            /* in Cache.resident */
        TAILQ_ENTRY(Item) link; /* in Cache.absent */
    };
} Item;

typedef struct {
    Policy policy;
    uint64_t clock;
    Item **buckets;
    size_t bucket_count;
    Item **resident; /* an array, so that samples are exactly uniform */
    size_t resident_count;
    TAILQ_HEAD(, Item) absent; /* oldest first */
    size_t absent_count;
    size_t bytes;
} Cache;

/* The candidates are the first `candidates` of Cache.resident, until the cache next changes. */
typedef struct {
    Item *victim;
    size_t candidates;
    double propensity;
} Choice;

void cache_init(Cache *cache, const Policy *policy);
Item *cache_find(const Cache *cache, uint64_t key);
const Item *cache_read(Cache *cache, uint64_t key);
void cache_write(Cache *cache, uint64_t key, const char *name, size_t name_length, size_t size);
/* The item must be resident, and may be freed. */
void cache_remove(Cache *cache, Item *item);
/* The cache must not be empty. `draw` is uniform on [0, 1). */
Choice cache_choose(Cache *cache, double (*draw)(void));
void cache_counters(const Cache *cache, const Item *item, uint64_t counters[COUNTERS]);
