/* Keeps the policy's picture of the keys in step with Redis. Call these only between commands. */
#pragma once

#include "log.h"
#include "redis_api.h"

/* The picture. */
extern Cache cache;

/* The bytes of the largest string written lately. */
extern float largest_write;

/* Acts on the notes that the hooks have taken, and clears them. */
void keyspace_catch_up(Context *context);

/* Opens a key, and leaves Redis's hit counts and idle times as they are. */
Key *keyspace_open(Context *context, String *name);

/* Drops an item whose key Redis does not have, and logs the reason. */
void keyspace_forget(Item *item, LogEvent why);
