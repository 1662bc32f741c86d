/* Small helpers for files. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

/* `text` is from malloc(), and ends with a zero byte that `length` does not count. */
typedef struct {
    char *text;
    size_t length;
} FileText;

/* Reads a regular file of up to `most_bytes`. Returns NULL, or why not. */
const char *read_file(const char *path, size_t most_bytes, FileText *file);

/* Writes a path that holds even after CONFIG SET dir has moved the server. False on failure. */
bool absolute_path(const char *name, char path[PATH_MAX]);
