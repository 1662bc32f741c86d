/* A key's record has one life cycle. Its first request makes it a ghost. A write turns the ghost
 * into an item, and a removal turns the item back into a ghost. When there are more ghosts than
 * the policy's `history` allows, the oldest is forgotten.
 *
 * Every read and write is a request and moves the clock, but for a write that fills a miss: the
 * application's read and its write are one request for the key. */
#include "cache.h"

/* A nearly empty cache must still remember the misses that are about to be filled. */
enum { MIN_HISTORY = 64 };
/* More than any one event makes surplus. A swap to a shorter history is worked off gradually. */
enum { MOST_FORGOTTEN = 2 * MAX_HISTORY };
/* In requests. */
enum { OLDEST_TIME = 1 << 30, AGE_EVERY = 1 << 12 };
/* An item has two bits for its model's mark, and 0 stands for none. */
enum { MODEL_MARKS = 3 };

/* ------------------------------------------ Ghosts ---------------------------------------- */

/* Makes two ghosts neighbours in the order of use. NONE stands for either end. */
static void join(Cache *cache, Id older, Id newer) {
    if (older == NONE) {
        cache->oldest_ghost = newer;
    } else {
        ghost_at(&cache->index, older)->newer = newer;
    }
    if (newer == NONE) {
        cache->newest_ghost = older;
    } else {
        ghost_at(&cache->index, newer)->older = older;
    }
}

static void take_out_of_order(Cache *cache, Id id) {
    const Ghost *ghost = ghost_at(&cache->index, id);
    join(cache, ghost->older, ghost->newer);
}

static void make_newest(Cache *cache, Id id) {
    join(cache, cache->newest_ghost, id);
    join(cache, id, NONE);
}

/* The caller links the new ghost into its bucket. */
static Id add_ghost(Cache *cache, Record record) {
    Id id = FIRST_GHOST + cache->index.ghosts.count;
    *ARRAY_PUSH(Ghost, &cache->index.ghosts) = (Ghost){.record = record};
    make_newest(cache, id);
    return id;
}

/* The caller has unlinked the ghost from its bucket. */
static void drop_ghost(Cache *cache, Id id) {
    Index *index = &cache->index;
    Id last = FIRST_GHOST + index->ghosts.count - 1;
    take_out_of_order(cache, id);
    if (id != last) {
        Ghost *moved = ghost_at(index, id);
        *moved = *ghost_at(index, last);
        *link_to(index, moved->record.key) = id;
        join(cache, moved->older, id);
        join(cache, id, moved->newer);
    }
    ARRAY_TRUNCATE(Ghost, &index->ghosts, last - FIRST_GHOST);
}

static void forget_surplus_ghosts(Cache *cache) {
    Index *index = &cache->index;
    double allowed = cache->policy.history * (double)index->items.count;
    for (int i = 0; i < MOST_FORGOTTEN; i++) {
        if (index->ghosts.count <= MIN_HISTORY || index->ghosts.count <= allowed) break;
        Record *oldest = record_at(index, cache->oldest_ghost);
        *link_to(index, oldest->key) = oldest->next_in_bucket;
        drop_ghost(cache, cache->oldest_ghost);
        index_balance(index);
    }
}

/* ------------------------------------------- Time ----------------------------------------- */

static void keep_recent(uint32_t *time, uint32_t now) {
    if (now - *time > OLDEST_TIME) *time = now - OLDEST_TIME;
}

/* Goes round and round an array. Downwards, since a removal moves the last record down. */
static uint32_t slot_below(uint32_t slot, uint32_t count) {
    if (slot == 0 || slot > count) return count - 1;
    return slot - 1;
}

/* Times have 32 bits, so each is brought forward before it can wrap and look recent. One call
 * visits enough records for a round to take OLDEST_TIME requests at most. */
static void age_records(Cache *cache) {
    Index *index = &cache->index;
    uint32_t items = index->items.count;
    uint32_t ghosts = index->ghosts.count;
    uint32_t now = cache->clock;
    uint32_t visits = 1 + (items + ghosts) / (OLDEST_TIME / AGE_EVERY);
    for (uint32_t i = 0; i < visits; i++) {
        if (ghosts > 0) {
            cache->aged_ghost = slot_below(cache->aged_ghost, ghosts);
            keep_recent(&ghost_at(index, FIRST_GHOST + cache->aged_ghost)->record.used, now);
        }
        if (items > 0) {
            cache->aged_item = slot_below(cache->aged_item, items);
            Item *item = item_at(index, cache->aged_item);
            keep_recent(&item->record.used, now);
            if (!item->model) keep_recent(&item->stored, now);
        }
    }
}

/* Moves the clock, and counts a request in the key's record. Returns the record's Id. */
static Id request(Cache *cache, uint64_t key) {
    Index *index = &cache->index;
    Id *link = link_to(index, key);
    Id id = *link;
    bool known = id != NONE;
    if (!known) {
        id = add_ghost(cache, (Record){.key = key, .next_in_bucket = NONE});
        *link = id;
        index_balance(index);
    } else if (!is_resident(id)) {
        take_out_of_order(cache, id);
        make_newest(cache, id);
    }

    cache->clock++;
    uint32_t now = cache->clock;
    Record *record = record_at(index, id);
    if (cache->model) {
        reuse_note_request(&cache->policy.model, &cache->trends, record, now, known);
    } else {
        reuse_count_request(record, now, known);
    }
    record->used = now;
    if (cache->clock % AGE_EVERY == 0) age_records(cache);
    return id;
}

/* ------------------------------------------ Items ----------------------------------------- */

/* Gives an item what the policy scores it by: a new curve, or counters if it had a curve. */
static void refresh(Cache *cache, Item *item, bool written) {
    if (cache->model) {
        reuse_forecast(&cache->policy.model, &cache->trends, item, written);
    } else if (item->model) {
        item->stored = item->record.used;
        item->hits = 0;
    }
    item->model = cache->model;
}

/* Turns a ghost into an item, and returns the item's Id. */
static Id make_resident(Cache *cache, Id ghost) {
    Index *index = &cache->index;
    const Record *record = record_at(index, ghost);
    Id *link = link_to(index, record->key);
    Id id = index->items.count;
    *ARRAY_PUSH(Item, &index->items) = (Item){.record = *record, .stored = cache->clock};
    *link = id;
    drop_ghost(cache, ghost);
    return id;
}

void cache_start_empty(Cache *cache) {
    index_init(&cache->index);
    cache->resident_bytes = 0;
    cache->oldest_ghost = NONE;
    cache->newest_ghost = NONE;
    cache->hand = 0;
    cache->trends = (Trends){0};
}

void cache_set_policy(Cache *cache, const Policy *policy) {
    cache->policy = *policy;
    cache->model = 0;
    if (policy->has_model) {
        cache->model = 1 + cache->models % MODEL_MARKS;
        cache->models++;
    }
    reuse_forget_cohorts(&cache->trends);
}

void cache_update_item(Cache *cache, Item *item) {
    refresh(cache, item, false);
}

Item *cache_find(const Cache *cache, uint64_t key) {
    Id id = *link_to(&cache->index, key);
    return is_resident(id) ? item_at(&cache->index, id) : NULL;
}

Item *cache_read(Cache *cache, uint64_t key) {
    Id id = request(cache, key);
    if (!is_resident(id)) {
        ghost_at(&cache->index, id)->awaits_fill = true;
        forget_surplus_ghosts(cache);
        return NULL;
    }
    Item *item = item_at(&cache->index, id);
    refresh(cache, item, false);
    if (!cache->model && item->hits < INT32_MAX) item->hits++;
    return item;
}

Item *cache_write(Cache *cache, uint64_t key, uint32_t size) {
    Index *index = &cache->index;
    Id id = *link_to(index, key);
    bool fills_miss = id != NONE && !is_resident(id) && ghost_at(index, id)->awaits_fill;
    if (!fills_miss) id = request(cache, key);
    if (!is_resident(id)) id = make_resident(cache, id);

    Item *item = item_at(index, id);
    cache->resident_bytes -= item->size;
    item->size = size;
    cache->resident_bytes += item->size;
    refresh(cache, item, !fills_miss);
    return item;
}

void cache_remove(Cache *cache, Item *item) {
    Index *index = &cache->index;
    Id *link = link_to(index, item->record.key);
    Id id = *link;
    *link = add_ghost(cache, item->record);
    cache->resident_bytes -= item->size;
    release(item->name);

    Id last = index->items.count - 1;
    if (id != last) {
        *item = *item_at(index, last);
        *link_to(index, item->record.key) = id;
    }
    ARRAY_TRUNCATE(Item, &index->items, last);
    forget_surplus_ghosts(cache);
}
