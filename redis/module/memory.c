/* Running out of memory aborts, as it does in Redis itself. */
#include "memory.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

const Allocator SYSTEM_ALLOCATOR = {malloc, free, malloc_usable_size};

Allocator allocator = {malloc, free, malloc_usable_size};
size_t allocated_bytes;

void *allocate(size_t bytes) {
    void *memory = allocator.allocate(bytes);
    if (!memory) abort();
    allocated_bytes += allocator.size_of(memory);
    return memory;
}

void release(void *memory) {
    if (!memory) return;
    allocated_bytes -= allocator.size_of(memory);
    allocator.release(memory);
}

char *copy_text(const char *text) {
    char *copy = strdup(text);
    if (!copy) abort();
    return copy;
}
