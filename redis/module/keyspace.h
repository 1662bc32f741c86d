/* Keeps the interpreter's picture of the keys in step with Redis. Call only between commands. */
#pragma once

#include "notes.h"

typedef struct Name {
    uint16_t length, database;
    uint8_t elements; /* roughly the logarithm of a collection's length when it was weighed */
    char bytes[];
} Name;

extern Cache cache;
/* Bytes of the largest value written lately. */
extern float largest_write;

/* Acts on the notes. */
void keyspace_catch_up(Context *context);
/* For changes that Redis does not announce key by key: compares all keys, a slice at a time.
 * This may be called from any hook. */
void keyspace_start_scan(Context *context);
bool keyspace_scanning(void);
/* Selects the item's database. The caller frees the string. */
String *keyspace_name(Context *context, const Item *item);
/* Leaves Redis's hit counts and idle times as they are. */
Key *keyspace_open(Context *context, String *name);
void keyspace_forget(Item *item, Happening why);
