/* Compares the index with Redis key by key, for changes that Redis does not announce. */
#pragma once

#include "redis_api.h"

/* Starts a scan, or starts the running one again. This may be called from any hook. */
void scan_start(Context *context);

/* Ends the running scan, if there is one. */
void scan_stop(Context *context);

bool scan_is_running(void);
