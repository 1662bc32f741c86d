/* Sorts commands by how the module learns which keys they use.
 * Redis announces writes and misses to a module, but not hits. */
#pragma once

#include <stddef.h>

typedef enum {
    COMMAND_OTHER,     /* Redis has to be asked which of its arguments are keys */
    COMMAND_READS_ONE, /* reads the key that is its first argument */
    COMMAND_READS_ALL, /* reads all its arguments */
    COMMAND_ANNOUNCED, /* always changes its keys, which Redis announces */
    COMMAND_SET,       /* the same, unless it has the option NX */
} CommandKind;

/* Builds the table of commands. */
void reads_init(void);

/* Looks a command up by its name, in any case. */
CommandKind command_kind(const char *name, size_t length);
