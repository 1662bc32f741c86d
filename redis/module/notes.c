#include "notes.h"

#include <sys/random.h>

#include "reads.h"
#include "siphash.h"

/* Only a script or one huge command can take so many notes at once. */
enum { MOST_NOTES = 1 << 18 };

struct Notes notes;
static const Index *known;
static uint64_t secret[2];
static bool several_databases;

bool notes_init(const Cache *cache) {
    known = &cache->index;
    reads_init();
    return getentropy(secret, sizeof secret) == 0;
}

static uint64_t hash_of(const String *name) {
    size_t length;
    const char *bytes = redis.StringPtrLen(name, &length);
    return siphash(secret, bytes, length);
}

static void take(Happening what, int database, uint64_t hash, const String *name) {
    if (notes.queue.count == MOST_NOTES) {
        notes.overflowed |= what != HIT;
        return;
    }
    size_t length = 0;
    const char *bytes = name ? redis.StringPtrLen(name, &length) : NULL;
    if (length > UINT16_MAX) return; /* left to Redis's own eviction */
    __builtin_prefetch(bucket_of(known, hash));
    String *copy = name ? redis.CreateString(NULL, bytes, length) : NULL;
    *PUSH(Note, &notes.queue) = (Note){hash, copy, database, what};
    if (name) {
        static int first = ANY_DATABASE;
        if (first == ANY_DATABASE) first = database;
        several_databases |= database != first;
    }
}

/* The filter is not told the database. Asking costs a system call, so only ask if it matters. */
static int database_of(Filter *filter, uint64_t hash) {
    if (!several_databases || !redis.CommandFilterGetClientId) return ANY_DATABASE;
    const Item *first = next_namesake(known, hash, NULL);
    ClientInfo client = {.version = 1};
    bool told = first && next_namesake(known, hash, first) &&
                redis.GetClientInfoById(&client, redis.CommandFilterGetClientId(filter)) == OK;
    return told ? client.database : ANY_DATABASE;
}

void note_command(Filter *filter) {
    notes.first_read = notes.queue.count;
    size_t length;
    const char *command = redis.StringPtrLen(redis.CommandFilterArgGet(filter, 0), &length);
    int keys = keys_read_by(command, length, redis.CommandFilterArgsCount(filter) - 1);
    for (int i = 1; i <= keys; i++) {
        uint64_t hash = hash_of(redis.CommandFilterArgGet(filter, i));
        take(HIT, database_of(filter, hash), hash, NULL);
    }
}

/* Redis also announces misses of EXISTS and the like, which are not reads. */
static void note_miss(int database, uint64_t hash) {
    notes.last_database = database;
    for (uint32_t i = notes.first_read; i < notes.queue.count; i++) {
        Note *note = AT(Note, &notes.queue, i);
        if (note->what == HIT && note->hash == hash) {
            *note = (Note){hash, NULL, database, MISS};
            notes.first_read = i + 1;
            return;
        }
    }
}

/* SET with a lifetime announces both, and the write's note will find the lifetime. */
static bool just_written(int database, uint64_t hash) {
    if (notes.queue.count == 0) return false;
    const Note *last = AT(Note, &notes.queue, notes.queue.count - 1);
    return last->what == WRITE && last->hash == hash && last->database == database;
}

static bool is(const char *event, const char *name) {
    return event[0] == name[0] && strcmp(event, name) == 0;
}

void note_key_event(Context *context, int type, const char *event, String *name) {
    if (notes.deaf || is(event, "hexpired")) return;
    int database = redis.GetSelectedDb(context);
    uint64_t hash = hash_of(name);
    if (type & ON_MISS) {
        note_miss(database, hash);
    } else if (type & (ON_EXPIRED | ON_EVICTED)) {
        take(type & ON_EXPIRED ? EXPIRED : EVICT, database, hash, NULL);
    } else if (is(event, "del") || is(event, "rename_from") || is(event, "move_from")) {
        take(REMOVE, database, hash, NULL);
    } else if (is(event, "expire") || is(event, "persist")) {
        if (logging && !just_written(database, hash)) take(TTL, database, hash, name);
    } else {
        take(WRITE, database, hash, name);
    }
}

void note_found(Context *context, String *name, Key *key, void *data) {
    (void)key, (void)data;
    take(FOUND, redis.GetSelectedDb(context), hash_of(name), name);
}

void notes_clear(void) {
    TRUNCATE(Note, &notes.queue, 0);
    notes.first_read = 0;
}
