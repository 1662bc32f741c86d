/* The table uses linear hashing: it grows and shrinks by one bucket at a time, and so never stops
 * the server to rehash. A new bucket takes its records from the one bucket that stood in for it. */
#include "index.h"

enum { FEWEST_BUCKETS = 64 };

static void add_bucket(Index *index) {
    *ARRAY_PUSH(Id, &index->buckets) = NONE;
}

/* Puts each record of a chain in the bucket where it now belongs. */
static void rehash(Index *index, Id chain) {
    while (chain != NONE) {
        Record *record = record_at(index, chain);
        Id next = record->next_in_bucket;
        Id *bucket = bucket_of(index, record->key);
        record->next_in_bucket = *bucket;
        *bucket = chain;
        chain = next;
    }
}

static void split_bucket(Index *index) {
    Id *stand_in = bucket_of(index, index->buckets.count);
    Id chain = *stand_in;
    *stand_in = NONE;
    add_bucket(index);
    rehash(index, chain);
}

static void merge_bucket(Index *index) {
    uint32_t last = index->buckets.count - 1;
    Id chain = *ARRAY_AT(Id, &index->buckets, last);
    ARRAY_TRUNCATE(Id, &index->buckets, last);
    rehash(index, chain);
}

void index_init(Index *index) {
    *index = (Index){0};
    while (index->buckets.count < FEWEST_BUCKETS) add_bucket(index);
}

void index_balance(Index *index) {
    uint32_t records = index->items.count + index->ghosts.count;
    if (index->buckets.count < records) split_bucket(index);
    /* The slack keeps a count that hovers from splitting and merging all the time. */
    uint32_t most_buckets = records + records / 8 + FEWEST_BUCKETS;
    while (index->buckets.count > most_buckets) merge_bucket(index);
}

bool index_free_some(Index *index, uint32_t most) {
    uint32_t kept = index->items.count > most ? index->items.count - most : 0;
    for (Id id = kept; id < index->items.count; id++) release(item_at(index, id)->name);
    ARRAY_TRUNCATE(Item, &index->items, kept);
    if (kept > 0) return false;

    array_free(&index->items);
    array_free(&index->ghosts);
    array_free(&index->buckets);
    return true;
}

void index_free(Index *index) {
    index_free_some(index, MAX_ITEMS);
}
