/* Which commands read keys. Redis announces writes and misses, but not hits. */
#pragma once

#include <stddef.h>

void reads_init(void);
/* How many of a command's arguments, from the first, are keys that it reads. */
int keys_read_by(const char *command, size_t length, int arguments);
