/* Hashes and copies the names of keys. */
#include "names.h"

#include <sys/random.h>

#include "siphash.h"

static uint64_t secret[2];

bool names_init(void) {
    return getentropy(secret, sizeof secret) == 0;
}

uint64_t name_hash(const String *name) {
    size_t length;
    const char *bytes = redis.StringPtrLen(name, &length);
    return siphash(secret, bytes, length);
}

Name *name_copy(const String *name) {
    size_t length;
    const char *bytes = redis.StringPtrLen(name, &length);
    Name *copy = allocate(offsetof(Name, bytes) + length);
    copy->length = length;
    memcpy(copy->bytes, bytes, length);
    return copy;
}

String *name_select(Context *context, const Item *item) {
    const Name *name = item->name;
    /* This undoes key_in(), which saves storing the database with every key. */
    uint64_t hash = siphash(secret, name->bytes, name->length);
    int database = (item->record.key - hash) >> DATABASE_SHIFT;
    redis.SelectDb(context, database);
    return redis.CreateString(NULL, name->bytes, name->length);
}
