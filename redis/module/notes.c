/* Takes notes from two of Redis's hooks. The command filter shows each command before it runs,
 * and is the only way to learn of a hit. Keyspace notifications tell of everything else. */
#include "notes.h"

#include <strings.h>

#include "keyspace.h"
#include "log.h"
#include "names.h"
#include "reads.h"

/* Only a script or one huge command can take so many notes at once. */
enum { MOST_NOTES = 1 << 18 };
enum { FIRST_SET_OPTION = 3, ARGUMENTS_ON_STACK = 64 };

Notes notes;

/* The first of the running command's reads that may yet turn out to be a miss. */
static uint32_t first_open_read;
static int first_database_written = ANY_DATABASE;
static bool several_databases;

/* Returns NULL if the queue is full. */
static Note *add_note(NoteKind kind, int database, uint64_t hash) {
    if (notes.queue.count == MOST_NOTES) {
        if (kind != NOTE_HIT && kind != NOTE_TOUCHED) notes.overflowed = true;
        return NULL;
    }
    /* The bucket is on its way from memory while the command runs. */
    __builtin_prefetch(bucket_of(&cache.index, hash));
    Note *note = ARRAY_PUSH(Note, &notes.queue);
    *note = (Note){.hash = hash, .database = database, .kind = kind};
    return note;
}

static void add_named_note(NoteKind kind, int database, uint64_t hash, const String *name) {
    size_t length;
    const char *bytes = redis.StringPtrLen(name, &length);
    if (length > MAX_NAME_BYTES) return; /* the audit will find that a key is missing */
    Note *note = add_note(kind, database, hash);
    if (!note) return;
    note->name = redis.CreateString(NULL, bytes, length);

    if (first_database_written == ANY_DATABASE) first_database_written = database;
    if (database != first_database_written) several_databases = true;
}

/* Returns the latest note if it is about this key, or NULL. */
static Note *latest_note_about(int database, uint64_t hash) {
    if (notes.queue.count == 0) return NULL;
    Note *latest = note_at(notes.queue.count - 1);
    return latest->hash == hash && latest->database == database ? latest : NULL;
}

/* ---------------------------------------- Commands ---------------------------------------- */

/* The filter is not told the database. Asking costs a system call, so it is asked for only if the
 * name is in more than one. */
static int database_of_command(Filter *filter, uint64_t hash) {
    if (!several_databases || !redis.CommandFilterGetClientId) return ANY_DATABASE;
    const Item *first = next_namesake(&cache.index, hash, NULL);
    if (!first || !next_namesake(&cache.index, hash, first)) return ANY_DATABASE;

    ClientInfo client = {.version = 1};
    uint64_t id = redis.CommandFilterGetClientId(filter);
    if (redis.GetClientInfoById(&client, id) != REDIS_OK) return ANY_DATABASE;
    return client.database;
}

static void note_argument(NoteKind kind, Filter *filter, int position) {
    uint64_t hash = name_hash(redis.CommandFilterArgGet(filter, position));
    add_note(kind, database_of_command(filter, hash), hash);
}

/* Redis knows where the keys of every command are, even of one that another module has added. */
static void note_touched_keys(Context *context, Filter *filter, int count) {
    String *on_stack[ARGUMENTS_ON_STACK];
    String **arguments = on_stack;
    if (count > ARGUMENTS_ON_STACK) arguments = redis.Alloc(count * sizeof *arguments);
    for (int i = 0; i < count; i++) arguments[i] = redis.CommandFilterArgGet(filter, i);

    int keys = 0;
    int *positions = redis.GetCommandKeys(context, arguments, count, &keys);
    if (positions) {
        for (int i = 0; i < keys; i++) {
            if (positions[i] < count) note_argument(NOTE_TOUCHED, filter, positions[i]);
        }
        redis.Free(positions);
    }
    if (arguments != on_stack) redis.Free(arguments);
}

/* SET NX announces nothing when it finds the key there, as it does when a lock is held. */
static bool has_nx_option(Filter *filter, int count) {
    for (int i = FIRST_SET_OPTION; i < count; i++) {
        const char *option = redis.StringPtrLen(redis.CommandFilterArgGet(filter, i), NULL);
        if (strcasecmp(option, "nx") == 0) return true;
    }
    return false;
}

void note_command(Context *context, Filter *filter) {
    first_open_read = notes.queue.count;
    int count = redis.CommandFilterArgsCount(filter);
    if (count < 2) return;

    size_t length;
    const char *command = redis.StringPtrLen(redis.CommandFilterArgGet(filter, 0), &length);
    switch (command_kind(command, length)) {
    case COMMAND_READS_ONE:
        note_argument(NOTE_HIT, filter, 1);
        break;
    case COMMAND_READS_ALL:
        for (int i = 1; i < count; i++) note_argument(NOTE_HIT, filter, i);
        break;
    case COMMAND_SET:
        if (has_nx_option(filter, count)) note_argument(NOTE_TOUCHED, filter, 1);
        break;
    case COMMAND_ANNOUNCED:
        break;
    case COMMAND_OTHER:
        note_touched_keys(context, filter, count);
        break;
    }
}

/* -------------------------------------- Notifications ------------------------------------- */

/* Turns the running command's read of the key into a miss. Redis also announces the misses of
 * EXISTS and the like, which have no such note because they are not reads. */
static void note_miss(int database, uint64_t hash) {
    notes.last_miss_database = database;
    for (uint32_t i = first_open_read; i < notes.queue.count; i++) {
        Note *note = note_at(i);
        if (note->kind == NOTE_HIT && note->hash == hash) {
            note->kind = NOTE_MISS;
            note->database = database;
            first_open_read = i + 1;
            return;
        }
    }
}

/* A write that creates a key is announced twice, and takes one note. */
static void note_write(NoteKind kind, int database, uint64_t hash, const String *name) {
    Note *latest = latest_note_about(database, hash);
    if (latest && latest->kind == NOTE_CREATED) {
        latest->kind = kind;
    } else {
        add_named_note(kind, database, hash, name);
    }
}

/* Only the log has a use for lifetimes. A write's own note finds the one that came with it. */
static void note_lifetime(int database, uint64_t hash, const String *name) {
    if (!log_is_open) return;
    const Note *latest = latest_note_about(database, hash);
    if (latest && (latest->kind == NOTE_REPLACED || latest->kind == NOTE_EDITED)) return;
    add_named_note(NOTE_LIFETIME, database, hash, name);
}

/* The first letter nearly always settles it, without a call. */
static bool is_event(const char *event, const char *name) {
    return event[0] == name[0] && strcmp(event, name) == 0;
}

static bool is_removal(const char *event) {
    return is_event(event, "del") || is_event(event, "rename_from") || is_event(event, "move_from");
}

void note_key_event(Context *context, int type, const char *event, String *name) {
    /* "hexpired" is about a field of a hash, and not about the key. */
    if (notes.muted || is_event(event, "hexpired")) return;
    int database = redis.GetSelectedDb(context);
    uint64_t hash = name_hash(name);

    if (type & NOTIFY_MISS) {
        note_miss(database, hash);
    } else if (type & NOTIFY_EXPIRED) {
        add_note(NOTE_EXPIRED, database, hash);
    } else if (type & NOTIFY_EVICTED) {
        add_note(NOTE_EVICTED, database, hash);
    } else if (type & NOTIFY_NEW) {
        add_named_note(NOTE_CREATED, database, hash, name);
    } else if (is_event(event, "set")) {
        note_write(NOTE_REPLACED, database, hash, name);
    } else if (is_removal(event)) {
        add_note(NOTE_REMOVED, database, hash);
    } else if (is_event(event, "expire") || is_event(event, "persist")) {
        note_lifetime(database, hash, name);
    } else {
        note_write(NOTE_EDITED, database, hash, name);
    }
}

void note_found(Context *context, String *name, Key *key, void *data) {
    (void)key;
    (void)data;
    add_named_note(NOTE_FOUND, redis.GetSelectedDb(context), name_hash(name), name);
}

void notes_clear(void) {
    for (uint32_t i = 0; i < notes.queue.count; i++) {
        String *name = note_at(i)->name;
        if (name) redis.FreeString(NULL, name);
    }
    ARRAY_TRUNCATE(Note, &notes.queue, 0);
    first_open_read = 0;
}

void notes_free(void) {
    notes_clear();
    array_free(&notes.queue);
    notes.overflowed = false;
}
