/* The module's log: CSV of accesses and evictions, with keyed hashes in place of keys.
 * Until log_open succeeds, the other functions do nothing. */
#pragma once

#include "cache.h"

/* Returns NULL, or why not. Never overwrites: each start hashes keys with a new secret. */
const char *log_open(const char *path);
void log_access(const char *event, uint64_t clock, uint64_t key, size_t size);
void log_eviction(const Cache *cache, Choice choice);
void log_flush(void);
bool log_failed(void);
