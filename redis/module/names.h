/* The names of keys, and the 64-bit numbers that stand for them in the index and in the log.
 *
 * A name is hashed under a secret that is drawn at load and never stored, so that the log gives no
 * name away and no client can choose names that collide. The database is added to the hash's top
 * 16 bits. Keys of one name in different databases, called namesakes here, thus share a bucket. */
#pragma once

#include "index.h"
#include "redis_api.h"

enum { DATABASE_SHIFT = 48, MAX_DATABASES = 1 << 16, MAX_NAME_BYTES = UINT16_MAX };

/* What the module keeps of a resident key, beside what the policy does. Replay charges each key
 * for these five bytes and its name. */
typedef struct Name {
    uint16_t length;
    uint16_t credit_ends; /* see in_use.c */
    uint8_t magnitude;    /* of a collection's length when it was last measured; 0 for a string */
    char bytes[];
} Name;

/* Draws the secret. Returns false if the system has no random bytes. */
bool names_init(void);

/* The hash of a name alone, without its database. */
uint64_t name_hash(const String *name);

/* Allocates a Name, whose other fields are left to the caller. */
Name *name_copy(const String *name);

/* Selects the item's database and returns its name, which the caller frees. */
String *name_select(Context *context, const Item *item);

/* The number that stands for a name in a database. */
static inline uint64_t key_in(int database, uint64_t hash) {
    return hash + ((uint64_t)database << DATABASE_SHIFT);
}

/* Steps through the resident keys of a name. Start with `after` NULL. Returns NULL at the end. */
static inline Item *next_namesake(const Index *index, uint64_t hash, const Item *after) {
    const uint64_t name_bits = (1ULL << DATABASE_SHIFT) - 1;
    Id id = after ? after->record.next_in_bucket : *bucket_of(index, hash);
    while (id != NONE) {
        const Record *record = record_at(index, id);
        if (is_resident(id) && (record->key & name_bits) == (hash & name_bits))
            return item_at(index, id);
        id = record->next_in_bucket;
    }
    return NULL;
}
