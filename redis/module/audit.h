/* Checks that the index has as many keys as Redis does. Call these only between commands, once
 * the notes have been acted on. They change the context's database. */
#pragma once

#include "redis_api.h"

/* Compares the counts, and starts a scan if they differ and one is due. */
void audit_run(Context *context);

/* The same, if enough keys have been evicted since the last time. Call before each eviction. */
void audit_before_eviction(Context *context);

/* The same, and decides how soon another scan may follow. */
void audit_after_scan(Context *context);

/* Whether Redis had keys that the index lacks, when they were last compared. */
bool audit_found_keys_missing(void);
