#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/random.h>

enum { LEAST_LOG_BYTES = 1 << 10, DEFAULT_LOG_BYTES = 1 << 30 };

/* A whole number, with kb, mb or gb as in redis.conf. */
static bool read_number(const char *text, uint64_t *number) {
    static const char *const UNITS[] = {"", "kb", "mb", "gb"};
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    for (int unit = 0; unit < 4 && isdigit((unsigned char)*text) && !errno; unit++)
        if (strcasecmp(end, UNITS[unit]) == 0)
            return !__builtin_mul_overflow(value, 1ULL << 10 * unit, number);
    return false;
}

const char *read_options(Options *options, String **arguments, int count) {
    const char *usage = "expected policy FILE or log FILE or both, and then any of "
                        "log-limit BYTES, count-metadata yes|no, seed N";
    *options = (Options){.log_limit = DEFAULT_LOG_BYTES, .count_metadata = true};
    if (getentropy(&options->seed, sizeof options->seed)) return "the system gave no random bytes";
    if (count % 2) return usage;
    for (int i = 0; i < count; i += 2) {
        const char *name = redis.StringPtrLen(arguments[i], NULL);
        const char *value = redis.StringPtrLen(arguments[i + 1], NULL);
        if (strcasecmp(name, "policy") == 0) {
            options->policy = value;
        } else if (strcasecmp(name, "log") == 0) {
            options->log = value;
        } else if (strcasecmp(name, "log-limit") == 0) {
            if (!read_number(value, &options->log_limit) || options->log_limit < LEAST_LOG_BYTES)
                return "log-limit must be 1kb or more, such as 500mb";
        } else if (strcasecmp(name, "count-metadata") == 0) {
            options->count_metadata = strcasecmp(value, "yes") == 0;
            if (!options->count_metadata && strcasecmp(value, "no") != 0)
                return "count-metadata must be yes or no";
        } else if (strcasecmp(name, "seed") != 0 || !read_number(value, &options->seed)) {
            return usage;
        }
    }
    return options->policy || options->log ? NULL : usage;
}
