/* harvest-vectors POLICY EVENTS
 *
 * Runs the interpreter without Redis on a test vector, and prints each victim and its propensity,
 * for comparison with Python's (see harvest/eviction/policy/vectors.py). The events are lines:
 * `read KEY`, `write KEY SIZE`, `remove KEY` and `evict START STRIDE TIE`. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "choice.h"
#include "files.h"

enum { BAD_INPUT = 2, LONGEST_LINE = 4096 };

static Cache cache;

static void evict(const Draws *draws) {
    Choice choice;
    choose_victim(&cache, draws, &choice);
    printf("%" PRIu64 " %.17g\n", choice.victim->record.key, 1.0 / choice.ties);
    cache_remove(&cache, choice.victim);
}

static void run_event(const char *line) {
    uint64_t key;
    uint32_t size;
    Draws draws;
    if (sscanf(line, "read %" SCNu64, &key) == 1) {
        cache_read(&cache, key);
    } else if (sscanf(line, "write %" SCNu64 " %" SCNu32, &key, &size) == 2) {
        cache_write(&cache, key, size);
    } else if (sscanf(line, "remove %" SCNu64, &key) == 1) {
        Item *item = cache_find(&cache, key);
        if (item) cache_remove(&cache, item);
    } else if (sscanf(line, "evict %lf %lf %lf", &draws.start, &draws.stride, &draws.tie) == 3) {
        evict(&draws);
    }
}

/* Returns NULL, or what is wrong. */
static const char *load_policy(const char *path) {
    FileText file = {0};
    const char *error = read_file(path, MAX_POLICY_BYTES, &file);
    if (error) return error;
    Policy policy;
    error = policy_parse(&policy, file.text, file.length);
    free(file.text);
    if (!error) cache_set_policy(&cache, &policy);
    return error;
}

int main(int argc, char **argv) {
    FILE *events = argc == 3 ? fopen(argv[2], "r") : NULL;
    const char *error = events ? load_policy(argv[1]) : "usage: POLICY EVENTS";
    if (error) {
        fprintf(stderr, "%s\n", error);
        return BAD_INPUT;
    }

    cache_start_empty(&cache);
    char line[LONGEST_LINE];
    while (fgets(line, sizeof line, events)) run_event(line);
    index_free(&cache.index);
    return fclose(events);
}
