/* Every allocation of metadata goes through here, so that it can be counted. */
#pragma once

#include <stddef.h>

typedef struct {
    void *(*allocate)(size_t);
    void (*release)(void *);
    size_t (*size_of)(void *);
} Allocator;

/* The C library's, until the module sets Redis's, which maxmemory counts. */
extern Allocator allocator;
extern size_t allocated_bytes;

/* Never returns NULL. The memory is not cleared. */
void *allocate(size_t bytes);
void release(void *memory);
