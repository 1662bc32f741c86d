/* Redis's hooks run in the middle of commands, where it is not safe to open or delete a key.
 * So they only take notes, and keyspace.c acts on them in order between commands. */
#pragma once

#include "log.h"
#include "redis_api.h"

enum { ANY_DATABASE = -1 };

typedef struct {
    uint64_t hash; /* of the name alone */
    String *name;  /* for WRITE, FOUND and TTL; the reader frees it */
    int database;
    Happening what; /* a HIT is a read for which Redis announced no miss */
} Note;

extern struct Notes {
    Array queue;
    uint32_t first_read; /* of the running command, among those that may still be misses */
    int last_database;   /* in which a read missed */
    bool overflowed;     /* and a change to a key was lost */
    bool deaf;           /* while the module announces its own eviction */
} notes;

/* `cache` is only read. False if the system has no random bytes for the hash's secret. */
bool notes_init(const Cache *cache);
void note_command(Filter *filter);
void note_key_event(Context *context, int type, const char *event, String *name);
ScanHook note_found;
void notes_clear(void);

/* A name's keys in all databases share their low 48 bits, and so a bucket. */
static inline uint64_t key_in(int database, uint64_t hash) {
    return hash + ((uint64_t)database << 48);
}

/* Steps through the resident keys of a name. Start with `after` NULL. */
static inline Item *next_namesake(const Index *index, uint64_t hash, const Item *after) {
    Id id = after ? after->record.next_in_bucket : *bucket_of(index, hash);
    for (; id != NONE; id = record_at(index, id)->next_in_bucket)
        if (id < ABSENT && (item_at(index, id)->record.key - hash) << 16 == 0)
            return item_at(index, id);
    return NULL;
}
