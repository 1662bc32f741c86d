#include "cache.h"

/* A nearly empty cache must still remember the misses that are about to be filled. */
enum { MIN_HISTORY = 64 };
/* More than any one event makes surplus. A swap to a shorter history is worked off gradually. */
enum { MOST_FORGOTTEN = 2 * MAX_HISTORY };
enum { OLDEST_TIME = 1 << 30, AGE_EVERY = 1 << 12 };

/* Points the neighbours of a place in the remembered keys' order at new Ids. */
static void join(Cache *cache, Id older, Id newer) {
    if (older == NONE) cache->oldest = newer;
    else ghost_at(&cache->index, older)->newer = newer;
    if (newer == NONE) cache->newest = older;
    else ghost_at(&cache->index, newer)->older = older;
}

static void make_newest(Cache *cache, Id id) {
    join(cache, cache->newest, id);
    join(cache, id, NONE);
}

static Id add_ghost(Cache *cache, Record record) {
    Id id = ABSENT + cache->index.ghosts.count;
    *PUSH(Ghost, &cache->index.ghosts) = (Ghost){.record = record};
    make_newest(cache, id);
    return id;
}

/* No bucket may lead to the ghost any more. */
static void drop_ghost(Cache *cache, Id id) {
    Index *index = &cache->index;
    Id last = ABSENT + index->ghosts.count - 1;
    Ghost *ghost = ghost_at(index, id);
    join(cache, ghost->older, ghost->newer);
    if (id != last) {
        *ghost = *ghost_at(index, last);
        *link_to(index, ghost->record.key) = id;
        join(cache, ghost->older, id);
        join(cache, id, ghost->newer);
    }
    TRUNCATE(Ghost, &index->ghosts, last - ABSENT);
}

static void forget_oldest(Cache *cache) {
    Index *index = &cache->index;
    double allowed = cache->policy.history * (double)index->items.count;
    for (int i = 0; i < MOST_FORGOTTEN; i++) {
        if (index->ghosts.count <= MIN_HISTORY || index->ghosts.count <= allowed) break;
        Record *oldest = record_at(index, cache->oldest);
        *link_to(index, oldest->key) = oldest->next_in_bucket;
        drop_ghost(cache, cache->oldest);
        index_balance(index);
    }
}

static void keep_recent(uint32_t *time, uint32_t now) {
    if (now - *time > OLDEST_TIME) *time = now - OLDEST_TIME;
}

/* Times have 32 bits, so each is brought forward before it can wrap and look recent. */
static void age_records(Cache *cache) {
    Index *index = &cache->index;
    uint32_t items = index->items.count, ghosts = index->ghosts.count, now = cache->clock;
    for (uint32_t i = 0; i <= (items + ghosts) / (OLDEST_TIME / AGE_EVERY); i++) {
        /* Downwards, since a removal moves the last record down. */
        if (--cache->aged_item >= items) cache->aged_item = items - 1;
        if (--cache->aged_ghost >= ghosts) cache->aged_ghost = ghosts - 1;
        if (ghosts) keep_recent(&ghost_at(index, ABSENT + cache->aged_ghost)->record.used, now);
        Item *item = items ? item_at(index, cache->aged_item) : NULL;
        if (item) keep_recent(&item->record.used, now);
        if (item && !item->model) keep_recent(&item->stored, now);
    }
}

static Id request(Cache *cache, uint64_t key) {
    Index *index = &cache->index;
    Id *link = link_to(index, key), id = *link;
    bool known = id != NONE;
    if (!known) {
        id = *link = add_ghost(cache, (Record){.key = key, .next_in_bucket = NONE});
        index_balance(index);
    } else if (id >= ABSENT) {
        join(cache, ghost_at(index, id)->older, ghost_at(index, id)->newer);
        make_newest(cache, id);
    }
    Record *record = record_at(index, id);
    uint32_t now = ++cache->clock;
    if (cache->model) reuse_note_request(&cache->policy.model, &cache->trends, record, now, known);
    else reuse_count_request(record, now, known);
    record->used = now;
    if (cache->clock % AGE_EVERY == 0) age_records(cache);
    return id;
}

void cache_init(Cache *cache, const Policy *policy) {
    *cache = (Cache){.oldest = NONE, .newest = NONE};
    index_init(&cache->index);
    cache_set_policy(cache, policy);
}

void cache_set_policy(Cache *cache, const Policy *policy) {
    cache->policy = *policy;
    cache->model = policy->has_model ? 1 + cache->models++ % 3 : 0;
    reuse_forget_cohorts(&cache->trends);
}

static void refresh(Cache *cache, Item *item, bool written) {
    if (cache->model) {
        reuse_forecast(&cache->policy.model, &cache->trends, item, written);
    } else if (item->model) {
        item->stored = item->record.used;
        item->hits = 0;
    }
    item->model = cache->model;
}

void cache_update_item(Cache *cache, Item *item) { refresh(cache, item, false); }

Item *cache_find(const Cache *cache, uint64_t key) {
    Id id = *link_to(&cache->index, key);
    return id < ABSENT ? item_at(&cache->index, id) : NULL;
}

Item *cache_read(Cache *cache, uint64_t key) {
    Id id = request(cache, key);
    if (id >= ABSENT) {
        ghost_at(&cache->index, id)->awaits_fill = true;
        forget_oldest(cache);
        return NULL;
    }
    Item *item = item_at(&cache->index, id);
    refresh(cache, item, false);
    if (!cache->model) item->hits += item->hits < INT32_MAX;
    return item;
}

Item *cache_write(Cache *cache, uint64_t key, uint32_t size) {
    Index *index = &cache->index;
    Id id = *link_to(index, key);
    bool written = id == NONE || id < ABSENT || !ghost_at(index, id)->awaits_fill;
    if (written) id = request(cache, key);
    if (id >= ABSENT) {
        Id ghost = id, *link = link_to(index, key);
        id = *link = index->items.count;
        *PUSH(Item, &index->items) = (Item){*record_at(index, ghost), .stored = cache->clock};
        drop_ghost(cache, ghost);
    }
    Item *item = item_at(index, id);
    item->size = size;
    refresh(cache, item, written);
    return item;
}

void cache_remove(Cache *cache, Item *item) {
    Index *index = &cache->index;
    Id *link = link_to(index, item->record.key), id = *link, last = index->items.count - 1;
    *link = add_ghost(cache, item->record);
    release(item->name);
    if (id != last) {
        *item = *item_at(index, last);
        *link_to(index, item->record.key) = id;
    }
    TRUNCATE(Item, &index->items, last);
    forget_oldest(cache);
}
