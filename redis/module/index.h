/* The records of resident and of remembered keys, and the hash table that finds them.
 * Both kinds lie in dense arrays, so that samples are exactly uniform and memory follows the
 * counts. A record moves when another is removed: hold no pointer across a change. */
#pragma once

#include <stdbool.h>

#include "array.h"
#include "policy.h"

/* A slot among the residents, or ABSENT plus a slot among the remembered. */
typedef uint32_t Id;
#define ABSENT 0x40000000u
#define NONE 0x7fffffffu
enum { MAX_SIZE = (1 << 30) - 1 };

/* What is known of a key whether it is resident or not. Times are the clock's low 32 bits. */
typedef struct __attribute__((packed, aligned(4))) {
    uint64_t key;
    Id next_in_bucket;
    uint32_t used;
    int16_t gap, mean_gap;
    /* Counts of requests that fade. Without a reuse model `lasting` does not, and is the feature
     * `frequency`, so a swap of policy keeps what is known. */
    float recent, lasting;
} Record;

typedef struct {
    Record record;
    uint32_t size : 30;
    uint32_t model : 2; /* which of the latest models wrote `curve`, or 0 for the counters */
    union {
        int16_t curve[KNOTS];
        struct {
            uint32_t stored, hits;
        };
    };
    struct Name *name; /* set by the caller, from allocate(), and released with the item */
} Item;

typedef struct {
    Record record;
    Id older : 31;
    bool awaits_fill : 1;
    Id newer;
} Ghost;

typedef struct {
    Array items, ghosts, buckets;
} Index;

static inline Item *item_at(const Index *index, Id id) { return AT(Item, &index->items, id); }

static inline Ghost *ghost_at(const Index *index, Id id) {
    return AT(Ghost, &index->ghosts, id - ABSENT);
}

static inline Record *record_at(const Index *index, Id id) {
    return id < ABSENT ? &item_at(index, id)->record : &ghost_at(index, id)->record;
}

/* Linear hashing: the table grows and shrinks by one bucket at a time. */
static inline Id *bucket_of(const Index *index, uint64_t key) {
    uint32_t mask = UINT32_MAX >> __builtin_clz(index->buckets.count), bucket = key & mask;
    return AT(Id, &index->buckets, bucket < index->buckets.count ? bucket : bucket & mask >> 1);
}

/* The link that holds the key's Id, or the NONE at the end of its bucket. */
static inline Id *link_to(const Index *index, uint64_t key) {
    Id *link = bucket_of(index, key);
    for (Record *record; *link != NONE && (record = record_at(index, *link))->key != key;)
        link = &record->next_in_bucket;
    return link;
}

void index_init(Index *index);
void index_free(Index *index);
/* Call after adding or removing a record. Invalidates links. */
void index_balance(Index *index);
