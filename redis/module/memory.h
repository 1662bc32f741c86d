/* Every allocation of metadata goes through here, so that it can be counted. */
#pragma once

#include <stddef.h>

typedef struct {
    void *(*allocate)(size_t);
    void (*release)(void *);
    size_t (*size_of)(void *);
} Allocator;

/* The C library's, which maxmemory does not count. */
extern const Allocator SYSTEM_ALLOCATOR;

/* May be changed only while nothing is allocated. */
extern Allocator allocator;
extern size_t allocated_bytes;

/* Never returns NULL. The memory is not cleared. */
void *allocate(size_t bytes);
void release(void *memory);

/* Copies text that is not metadata, for the caller to free(). Never returns NULL. */
char *copy_text(const char *text);
