/* The file in which a server's policies outlast a restart. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Each is the text of a policy, from malloc(). Empty text stands for Redis's own policy. */
typedef struct {
    char *exported; /* what the loadmodule line's file held, when it was last usable */
    char *current;
    char *previous; /* where a rollback leads */
} Policies;

/* Names the file: it is in Redis's `dir`, and has the server's identity in its name. */
void saved_init(uint32_t identity);
const char *saved_path(void);

/* Returns false, and leaves `policies` alone, if the file is absent or damaged. */
bool saved_read(Policies *policies);

/* Returns NULL, or why the file could not be written. */
const char *saved_write(const Policies *policies);

void policies_free(Policies *policies);
