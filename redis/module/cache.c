#include "cache.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

/* A nearly empty cache must still remember the misses that are about to be filled. */
enum { MIN_HISTORY = 64, FIRST_BUCKETS = 64 };

static void *allocate(Cache *cache, size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory) abort(); /* as Redis does */
    cache->bytes += malloc_usable_size(memory);
    return memory;
}

static void release(Cache *cache, void *memory) {
    cache->bytes -= malloc_usable_size(memory);
    free(memory);
}

static Item **place_of(const Cache *cache, uint64_t key) {
    Item **place = &cache->buckets[key & (cache->bucket_count - 1)];
    while (*place && (*place)->key != key) place = &(*place)->next_in_bucket;
    return place;
}

/* Makes room for `count` items, resident or not. */
static void grow(Cache *cache, size_t count) {
    Item **old_buckets = cache->buckets, **old_resident = cache->resident;
    size_t old_count = cache->bucket_count;
    cache->bucket_count = count;
    cache->buckets = allocate(cache, count * sizeof(Item *));
    cache->resident = allocate(cache, count * sizeof(Item *));
    for (size_t i = 0; i < cache->resident_count; i++) cache->resident[i] = old_resident[i];
    for (size_t i = 0; i < old_count; i++) {
        for (Item *item = old_buckets[i], *next; item; item = next) {
            next = item->next_in_bucket;
            item->next_in_bucket = NULL;
            *place_of(cache, item->key) = item;
        }
    }
    release(cache, old_buckets);
    release(cache, old_resident);
}

static void join_absent(Cache *cache, Item *item) {
    TAILQ_INSERT_TAIL(&cache->absent, item, link);
    cache->absent_count++;
}

static void leave_absent(Cache *cache, Item *item) {
    TAILQ_REMOVE(&cache->absent, item, link);
    cache->absent_count--;
}

static void forget_oldest(Cache *cache) {
    size_t allowed = cache->policy.history * cache->resident_count;
    while (cache->absent_count > MIN_HISTORY && cache->absent_count > allowed) {
        Item *oldest = TAILQ_FIRST(&cache->absent);
        leave_absent(cache, oldest);
        *place_of(cache, oldest->key) = oldest->next_in_bucket;
        release(cache, oldest);
    }
}

static void put_in_slot(Cache *cache, Item *item, size_t slot) {
    cache->resident[slot] = item;
    item->slot = slot;
}

static void increment(uint32_t *count) { *count += *count < UINT32_MAX; }

static Item *request(Cache *cache, uint64_t key) {
    Item *item = cache_find(cache, key);
    if (!item) {
        if (cache->resident_count + cache->absent_count == cache->bucket_count)
            grow(cache, 2 * cache->bucket_count);
        item = *place_of(cache, key) = allocate(cache, sizeof *item);
        item->key = key;
    } else if (!item->name) {
        leave_absent(cache, item);
    }
    if (!item->name) join_absent(cache, item);
    item->used = ++cache->clock;
    increment(&item->frequency);
    return item;
}

void cache_init(Cache *cache, const Policy *policy) {
    *cache = (Cache){.policy = *policy};
    TAILQ_INIT(&cache->absent);
    grow(cache, FIRST_BUCKETS);
}

Item *cache_find(const Cache *cache, uint64_t key) { return *place_of(cache, key); }

const Item *cache_read(Cache *cache, uint64_t key) {
    Item *item = request(cache, key);
    if (item->name) {
        increment(&item->hits);
    } else {
        item->awaits_fill = true;
        forget_oldest(cache);
    }
    return item;
}

void cache_write(Cache *cache, uint64_t key, const char *name, size_t name_length, size_t size) {
    Item *item = cache_find(cache, key);
    if (!item || !item->awaits_fill) item = request(cache, key);
    item->size = size;
    item->awaits_fill = false;
    if (item->name) return;
    leave_absent(cache, item);
    put_in_slot(cache, item, cache->resident_count++);
    item->name = memcpy(allocate(cache, name_length + 1), name, name_length);
    item->name_length = name_length;
    item->stored = cache->clock;
    item->hits = 0;
}

void cache_remove(Cache *cache, Item *item) {
    put_in_slot(cache, cache->resident[--cache->resident_count], item->slot);
    release(cache, item->name);
    item->name = NULL;
    join_absent(cache, item);
    forget_oldest(cache);
}

void cache_counters(const Cache *cache, const Item *item, uint64_t counters[COUNTERS]) {
    counters[IDLE] = cache->clock - item->used;
    counters[AGE] = cache->clock - item->stored;
    counters[HITS] = item->hits;
    counters[FREQUENCY] = item->frequency;
    counters[SIZE] = item->size;
}

Choice cache_choose(Cache *cache, double (*draw)(void)) {
    size_t count = cache->resident_count, samples = cache->policy.samples;
    Choice choice = {.candidates = samples < count ? samples : count};
    double lowest = 0;
    int ties = 0;
    for (size_t slot = 0; slot < choice.candidates; slot++) {
        size_t other = slot + (size_t)(draw() * (double)(count - slot));
        Item *item = cache->resident[other];
        put_in_slot(cache, cache->resident[slot], other);
        put_in_slot(cache, item, slot);

        uint64_t counters[COUNTERS];
        cache_counters(cache, item, counters);
        double score = policy_score(&cache->policy, counters);
        /* The sample's order is random, so taking the first of the lowest splits ties evenly. */
        if (slot == 0 || score < lowest) {
            choice.victim = item;
            lowest = score;
            ties = 1;
        } else if (score == lowest) {
            ties++;
        }
    }
    choice.propensity = 1.0 / ties;
    return choice;
}
