/* Reads the arguments of the loadmodule line, which come in pairs of a name and a value. */
#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#define USAGE                                                                                      \
    "expected policy FILE or log FILE or both, and then any of log-limit BYTES, "                  \
    "count-metadata yes|no, seed N"

enum { KB = 1 << 10, MB = 1 << 20, GB = 1 << 30 };

/* The units of redis.conf. Returns 0 for an unknown one. */
static uint64_t unit_size(const char *unit) {
    if (*unit == '\0') return 1;
    if (strcasecmp(unit, "kb") == 0) return KB;
    if (strcasecmp(unit, "mb") == 0) return MB;
    if (strcasecmp(unit, "gb") == 0) return GB;
    return 0;
}

/* Reads a whole number, which may have a unit. */
static bool read_number(const char *text, uint64_t *number) {
    if (!isdigit((unsigned char)*text)) return false;
    char *unit;
    errno = 0;
    uint64_t count = strtoull(text, &unit, 10);
    uint64_t size = unit_size(unit);
    if (errno != 0 || size == 0) return false;
    return !__builtin_mul_overflow(count, size, number);
}

static const char *read_option(Options *options, const char *name, const char *value) {
    if (strcasecmp(name, "policy") == 0) {
        options->policy = value;
    } else if (strcasecmp(name, "log") == 0) {
        options->log = value;
    } else if (strcasecmp(name, "log-limit") == 0) {
        if (!read_number(value, &options->log_limit) || options->log_limit < KB)
            return "log-limit must be 1kb or more, such as 500mb";
    } else if (strcasecmp(name, "count-metadata") == 0) {
        options->count_metadata = strcasecmp(value, "yes") == 0;
        if (!options->count_metadata && strcasecmp(value, "no") != 0)
            return "count-metadata must be yes or no";
    } else if (strcasecmp(name, "seed") == 0) {
        if (!read_number(value, &options->seed)) return "seed must be a whole number";
    } else {
        return USAGE;
    }
    return NULL;
}

const char *read_options(Options *options, String **arguments, int count) {
    /* The seed needs only to differ from one start to the next. */
    uint64_t seed = redis.MonotonicMicroseconds();
    *options = (Options){.log_limit = GB, .seed = seed, .count_metadata = true};
    if (count % 2 != 0) return USAGE;

    for (int i = 0; i < count; i += 2) {
        const char *name = redis.StringPtrLen(arguments[i], NULL);
        const char *value = redis.StringPtrLen(arguments[i + 1], NULL);
        const char *error = read_option(options, name, value);
        if (error) return error;
    }
    return options->policy || options->log ? NULL : USAGE;
}
