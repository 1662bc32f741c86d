/* The arguments of the loadmodule line:
 *
 *     [policy FILE] [log FILE] [log-limit BYTES] [count-metadata yes|no] [seed N] */
#pragma once

#include "redis_api.h"

typedef struct {
    const char *policy; /* NULL if not given, as is `log` */
    const char *log;
    uint64_t log_limit;
    uint64_t seed;
    bool count_metadata;
} Options;

/* Returns NULL, or what is wrong. The texts last as long as the arguments do. */
const char *read_options(Options *options, String **arguments, int count);
