#include "keyspace.h"

/* A scan takes this long at a time, and then gives the server a millisecond. */
enum { SLICE_MICROSECONDS = 1000, STEPS_BETWEEN_LOOKS = 32 };
enum { WEIGH_EVERY = 16, GUESSED_ELEMENT_BYTES = 64, LOOK_AHEAD = 8, WRITES_TO_FADE = 1 << 14 };

Cache cache;
float largest_write;

static struct {
    Cursor *cursor; /* NULL unless a scan is under way */
    uint32_t unchecked_items;
    int database;
} scan;

/* Opening to read would count as a hit or a miss. With NO_IMPLICIT_SIGNAL, this is no write. */
Key *keyspace_open(Context *context, String *name) {
    return redis.OpenKey(context, name, OPEN_WRITE | OPEN_NO_TOUCH);
}

String *keyspace_name(Context *context, const Item *item) {
    redis.SelectDb(context, item->name->database);
    return redis.CreateString(NULL, item->name->bytes, item->name->length);
}

void keyspace_forget(Item *item, Happening why) {
    log_event(why, cache.clock, item->record.key, item->size, item->name->length, NO_TTL);
    cache_remove(&cache, item);
}

/* Four steps to each doubling, and never 0. */
static uint8_t magnitude(size_t count) {
    if (count < 8) return count + 1;
    int shift = 61 - __builtin_clzll(count);
    return 4 * shift + (count >> shift) + 1;
}

/* MEMORY USAGE costs as much as a command, so a collection is weighed when its length has moved,
 * and now and then besides. */
static size_t weigh(Context *context, String *name, size_t elements, const Item *item) {
    static unsigned writes;
    if (item && item->name->elements == magnitude(elements) && ++writes % WEIGH_EVERY)
        return item->size;
    Reply *reply = redis.Call(context, "MEMORY", "cs", "USAGE", name);
    long long bytes = reply ? redis.CallReplyInteger(reply) : 0;
    if (reply) redis.FreeCallReply(reply);
    return bytes > 0 ? (size_t)bytes : GUESSED_ELEMENT_BYTES * elements;
}

static void act_on_write(Context *context, const Note *note, uint64_t key) {
    Item *item = cache_find(&cache, key);
    if (note->what == FOUND ? item != NULL : note->what == TTL && !item) return;
    redis.SelectDb(context, note->database);
    Key *opened = keyspace_open(context, note->name);
    int type = redis.KeyType(opened);
    size_t count = redis.ValueLength(opened), size = count, length;
    /* Redis 8.8 crashes if asked for the lifetime of an absent key. */
    long long ttl_ms = logging && type != TYPE_NONE ? redis.GetExpire(opened) : NO_TTL;
    redis.CloseKey(opened);
    const char *bytes = redis.StringPtrLen(note->name, &length);

    /* A written key that is gone already has its removal further on in the notes. */
    if (type == TYPE_NONE && note->what != WRITE) return;
    if (note->what != TTL) {
        if (!item && cache.index.items.count == ABSENT / 2) return;
        largest_write *= 1 - 1.0f / WRITES_TO_FADE;
        if (type == TYPE_STRING && (float)size > largest_write) largest_write = size;
        if (type > TYPE_STRING) size = weigh(context, note->name, count, item);
        item = cache_write(&cache, key, size < MAX_SIZE ? size : MAX_SIZE);
        if (!item->name) {
            item->name = allocate(offsetof(Name, bytes) + length);
            item->name->length = length;
            item->name->database = note->database;
            memcpy(item->name->bytes, bytes, length);
        }
        item->name->elements = type > TYPE_STRING ? magnitude(count) : 0;
    }
    log_event(note->what, cache.clock, key, item->size, length, ttl_ms);
}

static void read_key(uint64_t key) {
    const Item *item = cache_read(&cache, key);
    if (logging && item) log_event(HIT, cache.clock, key, item->size, item->name->length, NO_TTL);
    else if (logging) log_event(MISS, cache.clock, key, 0, 0, NO_TTL);
}

/* Where the database is unknown, the read counts for each one that holds the name. */
static void act_on_hit(const Note *note) {
    bool found = false;
    for (Item *item = NULL; (item = next_namesake(&cache.index, note->hash, item));) {
        uint64_t key = item->record.key;
        if (note->database != ANY_DATABASE && key != key_in(note->database, note->hash)) continue;
        read_key(key);
        found = true;
    }
    /* A read inside MULTI is noted when it is queued, so its miss comes too late to be matched. */
    if (!found && !scan.cursor) read_key(key_in(notes.last_database, note->hash));
}

static void act_on(Context *context, const Note *note) {
    uint64_t key = key_in(note->database, note->hash);
    if (note->what == HIT) {
        act_on_hit(note);
    } else if (note->name) {
        act_on_write(context, note, key);
        redis.FreeString(NULL, note->name);
    } else {
        Item *item = cache_find(&cache, key);
        /* A resident key that misses has just expired, or went in a flush. */
        Happening why = note->what != MISS ? note->what : scan.cursor ? REMOVE : EXPIRED;
        if (item) keyspace_forget(item, why);
        /* Under another policy, the key might have been there to delete. */
        else if (note->what == REMOVE) log_event(REMOVE, cache.clock, key, 0, 0, NO_TTL);
        if (note->what == MISS) read_key(key);
    }
}

void keyspace_catch_up(Context *context) {
    log_tick();
    /* Opening a key may expire it, which adds a note. */
    for (uint32_t i = 0; i < notes.queue.count; i++) {
        if (i + LOOK_AHEAD < notes.queue.count) {
            Id id = *bucket_of(&cache.index, AT(Note, &notes.queue, i + LOOK_AHEAD)->hash);
            if (id != NONE) __builtin_prefetch(record_at(&cache.index, id));
        }
        act_on(context, AT(Note, &notes.queue, i));
    }
    notes_clear();
    if (notes.overflowed) keyspace_start_scan(context);
    notes.overflowed = false;
}

static void check_item(Context *context, Item *item) {
    String *name = keyspace_name(context, item);
    Key *opened = keyspace_open(context, name);
    if (redis.KeyType(opened) == TYPE_NONE) keyspace_forget(item, REMOVE);
    redis.CloseKey(opened);
    redis.FreeString(NULL, name);
}

/* First drops the items that Redis no longer has, then adds those that it has. False when done. */
static bool scan_step(Context *context) {
    if (scan.unchecked_items > cache.index.items.count)
        scan.unchecked_items = cache.index.items.count;
    if (scan.unchecked_items) {
        check_item(context, item_at(&cache.index, --scan.unchecked_items));
        return true;
    }
    if (redis.SelectDb(context, scan.database) != OK) return false;
    if (!redis.Scan(context, scan.cursor, note_found, NULL)) {
        redis.ScanCursorRestart(scan.cursor);
        scan.database++;
    }
    return true;
}

static void scan_slice(Context *context, void *data) {
    uint64_t deadline = redis.MonotonicMicroseconds() + SLICE_MICROSECONDS;
    bool more = true;
    while (more && redis.MonotonicMicroseconds() < deadline &&
           !(redis.GetContextFlags(context) & (IS_LOADING | IN_LUA))) {
        keyspace_catch_up(context);
        for (int step = 0; more && step < STEPS_BETWEEN_LOOKS; step++) more = scan_step(context);
    }
    if (more) {
        redis.CreateTimer(context, 1, scan_slice, data);
        return;
    }
    redis.ScanCursorDestroy(scan.cursor);
    scan.cursor = NULL;
    keyspace_catch_up(context);
}

void keyspace_start_scan(Context *context) {
    if (scan.cursor) {
        redis.ScanCursorRestart(scan.cursor);
    } else {
        scan.cursor = redis.ScanCursorCreate();
        redis.CreateTimer(context, 0, scan_slice, NULL);
    }
    scan.unchecked_items = UINT32_MAX;
    scan.database = 0;
}

bool keyspace_scanning(void) { return scan.cursor != NULL; }
