/* The records of keys, and the hash table that finds them.
 *
 * A key that is in the cache is resident, and has an Item. One that was evicted or missed lately is
 * remembered, and has a Ghost, so that its history is there if it comes back. Each kind lies in a
 * dense array, so that samples are exactly uniform and memory follows the counts. A removal moves
 * the last record into the gap: hold no pointer across a change. */
#pragma once

#include <stdbool.h>

#include "array.h"
#include "policy.h"

/* A slot among the items, or FIRST_GHOST plus a slot among the ghosts, or NONE. */
typedef uint32_t Id;
#define FIRST_GHOST 0x40000000u
#define NONE 0x7fffffffu

enum { MAX_ITEMS = FIRST_GHOST / 2, MAX_SIZE = (1 << 30) - 1 };

/* What is known of a key whether it is resident or not. Times are the clock's low 32 bits. */
typedef struct __attribute__((packed, aligned(4))) {
    uint64_t key;
    Id next_in_bucket;
    uint32_t used; /* when it was last requested */
    /* log2 of the time between its last two requests, and a moving average of that. */
    int16_t gap;
    int16_t mean_gap;
    /* Counts of requests, which fade quickly and slowly. Without a reuse model `lasting` does not
     * fade, and is the feature `frequency`, so a swap of policy keeps what is known. */
    float recent;
    float lasting;
} Record;

typedef struct {
    Record record;
    uint32_t size : 30;
    uint32_t model : 2; /* which of the latest models wrote `curve`, or 0 for the counters */
    union {
        int16_t curve[KNOTS];
        struct {
            uint32_t stored; /* when it became resident */
            uint32_t hits;   /* since then */
        };
    };
    struct Name *name; /* set by the caller, from allocate(), and released with the item */
} Item;

/* Ghosts are also linked in the order of their last use, so that the oldest is forgotten first. */
typedef struct {
    Record record;
    Id older : 31;
    bool awaits_fill : 1; /* its last request was a miss */
    Id newer;
} Ghost;

typedef struct {
    Array items;
    Array ghosts;
    Array buckets; /* each is the Id of the first record of a chain */
} Index;

static inline bool is_resident(Id id) {
    return id < FIRST_GHOST;
}

static inline Item *item_at(const Index *index, Id id) {
    return ARRAY_AT(Item, &index->items, id);
}

static inline Ghost *ghost_at(const Index *index, Id id) {
    return ARRAY_AT(Ghost, &index->ghosts, id - FIRST_GHOST);
}

static inline Record *record_at(const Index *index, Id id) {
    return is_resident(id) ? &item_at(index, id)->record : &ghost_at(index, id)->record;
}

/* The key's low bits choose its bucket. If that one does not exist yet, one bit fewer does. */
static inline Id *bucket_of(const Index *index, uint64_t key) {
    uint32_t mask = UINT32_MAX >> __builtin_clz(index->buckets.count);
    uint32_t bucket = key & mask;
    if (bucket >= index->buckets.count) bucket &= mask >> 1;
    return ARRAY_AT(Id, &index->buckets, bucket);
}

/* The link that holds the key's Id, or the NONE at the end of its bucket. */
static inline Id *link_to(const Index *index, uint64_t key) {
    Id *link = bucket_of(index, key);
    while (*link != NONE) {
        Record *record = record_at(index, *link);
        if (record->key == key) break;
        link = &record->next_in_bucket;
    }
    return link;
}

void index_init(Index *index);

/* Call after adding or removing a record. Invalidates links. */
void index_balance(Index *index);

/* Frees up to `most` items, and with the last of them the rest. Returns whether all is freed.
 * From the first call on, the index must not be used until it is initialised again. */
bool index_free_some(Index *index, uint32_t most);
void index_free(Index *index);
