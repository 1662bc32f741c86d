/* Turns each note into a read, a write or a removal in the policy's cache, into credit for the
 * key's use, and into a row of the log. */
#include "keyspace.h"

#include "in_use.h"
#include "names.h"
#include "notes.h"
#include "scan.h"

enum {
    MEASURE_EVERY = 16,         /* uses of a collection whose length has not moved */
    GUESSED_ELEMENT_BYTES = 64, /* where MEMORY is renamed */
    WRITES_TO_FADE = 1 << 14,   /* of largest_write */
    LOOK_AHEAD = 8,             /* notes, for which records are fetched from memory */
};

/* What Redis holds under a name. */
typedef struct {
    int type;
    size_t length; /* a string's bytes, or a collection's elements */
    long long ttl_ms;
} Value;

Cache cache;
float largest_write;

/* Opening to read would count as a hit or a miss. With NO_IMPLICIT_SIGNAL, this is no write. */
Key *keyspace_open(Context *context, String *name) {
    return redis.OpenKey(context, name, OPEN_WRITE | OPEN_NO_TOUCH);
}

void keyspace_forget(Item *item, LogEvent why) {
    log_key(why, cache.clock, item, NO_TTL);
    in_use_depart(item);
    if (why != LOG_EVICT) in_use_count_growth(&cache, -(int64_t)(item->size + KEY_OVERHEAD));
    cache_remove(&cache, item);
}

/* ------------------------------------------ Sizes ----------------------------------------- */

static Value look_up(Context *context, String *name) {
    Key *key = keyspace_open(context, name);
    Value value = {.type = redis.KeyType(key), .length = redis.ValueLength(key), .ttl_ms = NO_TTL};
    /* Redis 8.8 crashes if it is asked for the lifetime of an absent key. */
    if (log_is_open && value.type != TYPE_NONE) value.ttl_ms = redis.GetExpire(key);
    redis.CloseKey(key);
    return value;
}

static bool is_collection(const Value *value) {
    return value->type != TYPE_NONE && value->type != TYPE_STRING;
}

/* A logarithm with four steps to each doubling, from the count's top three bits. Never 0. */
static uint8_t magnitude_of(size_t count) {
    if (count < 8) return count + 1;
    int bits = 64 - __builtin_clzll(count);
    int shift = bits - 3;
    return 4 * shift + (count >> shift) + 1;
}

static bool is_time_to_measure(void) {
    static unsigned uses;
    uses++;
    return uses % MEASURE_EVERY == 0;
}

static uint32_t capped(size_t size) {
    return size < MAX_SIZE ? size : MAX_SIZE;
}

static uint32_t measure_collection(Context *context, String *name, size_t elements) {
    long long bytes = 0;
    Reply *reply = redis.Call(context, "MEMORY", "cs", "USAGE", name);
    if (reply) {
        bytes = redis.CallReplyInteger(reply);
        redis.FreeCallReply(reply);
    }
    if (bytes <= 0) bytes = GUESSED_ELEMENT_BYTES * elements;
    return capped(bytes);
}

/* MEMORY USAGE costs as much as a command. So a collection that has an `item` already is measured
 * when its length has moved, and now and then besides. */
static uint32_t size_of(Context *context, String *name, const Value *value, const Item *item) {
    if (!is_collection(value)) return capped(value->length);
    bool same_length = item && item->name->magnitude == magnitude_of(value->length);
    if (same_length && !is_time_to_measure()) return item->size;
    return measure_collection(context, name, value->length);
}

static void track_largest_write(const Value *value) {
    largest_write *= 1 - 1.0f / WRITES_TO_FADE;
    if (value->type == TYPE_STRING && (float)value->length > largest_write)
        largest_write = value->length;
}

/* ------------------------------------------ Writes ---------------------------------------- */

/* A write that fills a miss stores a copy of something that the application has elsewhere, and is
 * no use of the key. A push is not taken for one: it may follow a look at an empty queue.
 * Nothing is known of a key that a scan finds, so it is kept for long enough to be used. */
static void count_write_as_use(Item *item, NoteKind kind, const Value *value, bool fills_miss) {
    if (value->type == TYPE_LIST || value->type == TYPE_STREAM) {
        in_use_count(item, USE_QUEUE);
    } else if (!fills_miss) {
        in_use_count(item, kind == NOTE_REPLACED ? USE_PLAIN : USE_EDIT);
    }
}

/* Records a written or found key. `old` is its item if it is resident. */
static void store(Context *context, const Note *note, const Value *value, const Item *old) {
    uint64_t key = key_in(note->database, note->hash);
    uint32_t size = size_of(context, note->name, value, old);
    int64_t growth = old ? (int64_t)size - old->size : (int64_t)size + KEY_OVERHEAD;
    track_largest_write(value);

    /* The clock counts every write but one that fills a miss. */
    uint64_t clock_before = cache.clock;
    Item *item = cache_write(&cache, key, size);
    bool fills_miss = cache.clock == clock_before;

    if (note->kind != NOTE_FOUND) in_use_count_growth(&cache, growth);
    if (!item->name) {
        item->name = name_copy(note->name);
        in_use_arrive(item);
    }
    item->name->magnitude = is_collection(value) ? magnitude_of(value->length) : 0;
    count_write_as_use(item, note->kind, value, fills_miss);
    log_key(note->kind == NOTE_FOUND ? LOG_FOUND : LOG_WRITE, cache.clock, item, value->ttl_ms);
}

static void act_on_write(Context *context, const Note *note) {
    const Item *item = cache_find(&cache, key_in(note->database, note->hash));
    if (item && note->kind == NOTE_FOUND) return;
    if (!item && cache.index.items.count == MAX_ITEMS) return;

    redis.SelectDb(context, note->database);
    Value value = look_up(context, note->name);
    /* An announced write counts even if the key is gone again. Its removal is in a later note. */
    bool announced = note->kind == NOTE_REPLACED || note->kind == NOTE_EDITED;
    if (value.type != TYPE_NONE || announced) store(context, note, &value, item);
}

static void act_on_lifetime(Context *context, const Note *note) {
    const Item *item = cache_find(&cache, key_in(note->database, note->hash));
    if (!item) return;
    redis.SelectDb(context, note->database);
    Value value = look_up(context, note->name);
    if (value.type != TYPE_NONE) log_key(LOG_TTL, cache.clock, item, value.ttl_ms);
}

/* Another module's value shows no length, and may grow without a notification, as a vector set
 * does. It is measured now and then when a command names it, and a new size counts as a write. */
static void look_for_silent_write(Context *context, const Item *item, uint64_t hash) {
    if (item->name->magnitude != magnitude_of(0) || !is_time_to_measure()) return;
    String *name = name_select(context, item);
    Value value = look_up(context, name);
    if (is_collection(&value) && measure_collection(context, name, value.length) != item->size) {
        Note write = {hash, name, redis.GetSelectedDb(context), NOTE_EDITED};
        item->name->magnitude = 0; /* so that store() measures it too */
        store(context, &write, &value, item);
    }
    redis.FreeString(NULL, name);
}

/* ------------------------------------ Reads and removals ---------------------------------- */

static void read_key(uint64_t key) {
    Item *item = cache_read(&cache, key);
    if (item) {
        in_use_count(item, USE_PLAIN);
        log_key(LOG_HIT, cache.clock, item, NO_TTL);
    } else {
        log_absent_key(LOG_MISS, cache.clock, key);
    }
}

/* Steps through the items that a note is about: all of its name, if the database is unknown. */
static Item *next_item_of(const Note *note, Item *after) {
    Item *item = next_namesake(&cache.index, note->hash, after);
    if (note->database == ANY_DATABASE) return item;
    while (item && item->record.key != key_in(note->database, note->hash))
        item = next_namesake(&cache.index, note->hash, item);
    return item;
}

static void act_on_hit(const Note *note) {
    Item *item = next_item_of(note, NULL);
    /* A read inside MULTI is noted when it is queued, so its miss comes too late to be matched. */
    if (!item && !scan_is_running()) read_key(key_in(notes.last_miss_database, note->hash));
    for (; item; item = next_item_of(note, item)) read_key(item->record.key);
}

static void act_on_touch(Context *context, const Note *note) {
    for (Item *item = next_item_of(note, NULL); item; item = next_item_of(note, item)) {
        in_use_count(item, USE_PLAIN);
        look_for_silent_write(context, item, note->hash);
    }
}

static void act_on_miss(const Note *note) {
    uint64_t key = key_in(note->database, note->hash);
    /* A resident key that misses has just expired, or went in a flush. */
    Item *item = cache_find(&cache, key);
    if (item) keyspace_forget(item, scan_is_running() ? LOG_REMOVE : LOG_EXPIRED);
    read_key(key);
}

static void act_on_removal(const Note *note, LogEvent why) {
    uint64_t key = key_in(note->database, note->hash);
    Item *item = cache_find(&cache, key);
    if (item) {
        keyspace_forget(item, why);
    } else if (why == LOG_REMOVE) {
        /* Under another policy, the key might have been there to delete. */
        log_absent_key(LOG_REMOVE, cache.clock, key);
    }
}

/* ---------------------------------------- The queue --------------------------------------- */

static void act_on(Context *context, const Note *note) {
    switch (note->kind) {
    case NOTE_HIT: act_on_hit(note); break;
    case NOTE_MISS: act_on_miss(note); break;
    case NOTE_TOUCHED: act_on_touch(context, note); break;
    case NOTE_REMOVED: act_on_removal(note, LOG_REMOVE); break;
    case NOTE_EXPIRED: act_on_removal(note, LOG_EXPIRED); break;
    case NOTE_EVICTED: act_on_removal(note, LOG_EVICT); break;
    case NOTE_LIFETIME: act_on_lifetime(context, note); break;
    case NOTE_REPLACED:
    case NOTE_EDITED:
    case NOTE_CREATED:
    case NOTE_FOUND: act_on_write(context, note); break;
    }
}

static void prefetch_record(const Note *note) {
    Id id = *bucket_of(&cache.index, note->hash);
    if (id != NONE) __builtin_prefetch(record_at(&cache.index, id));
}

void keyspace_catch_up(Context *context) {
    log_read_time();
    /* The queue may grow meanwhile, since opening a key can expire it. */
    for (uint32_t i = 0; i < notes.queue.count; i++) {
        if (i + LOOK_AHEAD < notes.queue.count) prefetch_record(note_at(i + LOOK_AHEAD));
        act_on(context, note_at(i));
    }
    notes_clear();
    if (notes.overflowed) scan_start(context);
    notes.overflowed = false;
}
