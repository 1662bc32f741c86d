/* harvest-vectors POLICY EVENTS
 * Prints the interpreter's choices on a test vector (see harvest/balancing/policy/vectors.py). */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "choice.h"

static Cache cache;
static char *rest_of_line;

static double next_number(void) { return strtod(rest_of_line, &rest_of_line); }

int main(int argc, char **argv) {
    Policy policy;
    FILE *events = argc == 3 ? fopen(argv[2], "r") : NULL;
    const char *text;
    size_t length = 0;
    const char *error = events ? policy_read(argv[1], &text, &length) : "usage: POLICY EVENTS";
    if (error || (error = policy_parse(&policy, text, length))) {
        fprintf(stderr, "%s\n", error);
        return 2;
    }
    cache_init(&cache, &policy);
    char line[4096];
    while (fgets(line, sizeof line, events)) {
        rest_of_line = line + strcspn(line, " ");
        if (strncmp(line, "evict", 5) == 0) {
            Choice choice;
            double draws[DRAWS];
            for (int i = 0; i < DRAWS; i++) draws[i] = next_number();
            choose_victim(&cache, draws, &choice);
            printf("%" PRIu64 " %.17g\n", choice.victim->record.key, 1.0 / choice.ties);
            cache_remove(&cache, choice.victim);
            continue;
        }
        uint64_t key = next_number();
        Item *item = cache_find(&cache, key);
        if (strncmp(line, "read", 4) == 0) cache_read(&cache, key);
        else if (strncmp(line, "write", 5) == 0) cache_write(&cache, key, next_number());
        else if (item) cache_remove(&cache, item);
    }
    index_free(&cache.index);
    return fclose(events);
}
