/* loadmodule harvest.so [policy FILE] [log FILE] [log-limit BYTES] [count-metadata yes|no] [seed N] */
#pragma once

#include "redis_api.h"

typedef struct {
    const char *policy, *log;
    uint64_t log_limit, seed;
    bool count_metadata;
} Options;

/* Returns NULL, or what is wrong. */
const char *read_options(Options *options, String **arguments, int count);
