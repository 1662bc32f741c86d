/* Notes of what clients do to keys.
 *
 * Redis's hooks run in the middle of commands, where it is not safe to open or delete a key. So
 * they only take notes, and keyspace.c acts on them in order between commands. */
#pragma once

#include "array.h"
#include "redis_api.h"

enum { ANY_DATABASE = -1 };

typedef enum {
    NOTE_HIT,     /* a read for which Redis announced no miss */
    NOTE_MISS,    /* a read for which it did */
    NOTE_TOUCHED, /* some other command named the key */
    NOTE_REMOVED,
    NOTE_EXPIRED,
    NOTE_EVICTED, /* by Redis's own policy */
    /* The rest come with the key's name. */
    NOTE_REPLACED, /* by SET or a relative */
    NOTE_EDITED,   /* by any other write */
    NOTE_CREATED,  /* by a write that was not announced as such */
    NOTE_FOUND,    /* by a scan */
    NOTE_LIFETIME, /* was set or taken away */
} NoteKind;

typedef struct {
    uint64_t hash; /* of the name alone */
    String *name;
    int database;
    NoteKind kind;
} Note;

typedef struct {
    Array queue;
    int last_miss_database;
    bool overflowed; /* a change to a key was lost */
    bool muted;      /* while the module announces its own eviction */
} Notes;

extern Notes notes;

static inline Note *note_at(uint32_t position) {
    return ARRAY_AT(Note, &notes.queue, position);
}

/* Notes the keys of a command that is about to run. */
void note_command(Context *context, Filter *filter);

/* Notes a keyspace notification. `type` is one of the NOTIFY flags. */
void note_key_event(Context *context, int type, const char *event, String *name);

/* Notes a key that a scan has met. */
ScanHook note_found;

/* Empties the queue, and frees the names in it. */
void notes_clear(void);

/* The same, and gives the queue's memory back. */
void notes_free(void);
