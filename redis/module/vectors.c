/* harvest-vectors POLICY EVENTS
 * Prints the interpreter's choices on a test vector (see harvest/policies/vectors.py). */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cache.h"

static Cache cache;
static char *rest_of_line;

static double next_number(void) { return strtod(rest_of_line, &rest_of_line); }

int main(int argc, char **argv) {
    Policy policy;
    FILE *events = argc == 3 ? fopen(argv[2], "r") : NULL;
    const char *error = events ? policy_load(&policy, argv[1]) : "usage: POLICY EVENTS";
    if (error) {
        fprintf(stderr, "%s\n", error);
        return 2;
    }
    cache_init(&cache, &policy);
    char line[4096];
    while (fgets(line, sizeof line, events)) {
        rest_of_line = line + strcspn(line, " ");
        if (strncmp(line, "evict", 5) == 0) {
            Choice choice = cache_choose(&cache, next_number);
            printf("%" PRIu64 " %.17g\n", choice.victim->key, choice.propensity);
            cache_remove(&cache, choice.victim);
            continue;
        }
        uint64_t key = next_number();
        Item *item = cache_find(&cache, key);
        if (strncmp(line, "read", 4) == 0) cache_read(&cache, key);
        else if (strncmp(line, "write", 5) == 0) cache_write(&cache, key, "", 0, next_number());
        else if (item && item->name) cache_remove(&cache, item);
    }
    return fclose(events);
}
