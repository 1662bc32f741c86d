#include "index.h"

enum { FEWEST_BUCKETS = 64 };

static void spread(Index *index, Id chain) {
    while (chain != NONE) {
        Record *record = record_at(index, chain);
        Id *bucket = bucket_of(index, record->key), next = record->next_in_bucket;
        record->next_in_bucket = *bucket;
        *bucket = chain;
        chain = next;
    }
}

static void split_bucket(Index *index) {
    Id *crowded = bucket_of(index, index->buckets.count), chain = *crowded;
    *crowded = *PUSH(Id, &index->buckets) = NONE;
    spread(index, chain);
}

static void merge_bucket(Index *index) {
    uint32_t last = index->buckets.count - 1;
    Id chain = *AT(Id, &index->buckets, last);
    TRUNCATE(Id, &index->buckets, last);
    spread(index, chain);
}

void index_init(Index *index) {
    *index = (Index){0};
    while (index->buckets.count < FEWEST_BUCKETS) *PUSH(Id, &index->buckets) = NONE;
}

void index_free(Index *index) {
    for (Id id = 0; id < index->items.count; id++) release(item_at(index, id)->name);
    array_free(&index->items);
    array_free(&index->ghosts);
    array_free(&index->buckets);
}

void index_balance(Index *index) {
    uint32_t records = index->items.count + index->ghosts.count;
    if (index->buckets.count < records) split_bucket(index);
    while (index->buckets.count > records + records / 8 + FEWEST_BUCKETS) merge_bucket(index);
}
