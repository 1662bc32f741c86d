#include "memory.h"

#include <malloc.h>
#include <stdlib.h>

Allocator allocator = {malloc, free, malloc_usable_size};
size_t allocated_bytes;

void *allocate(size_t bytes) {
    void *memory = allocator.allocate(bytes);
    if (!memory) abort(); /* as Redis does */
    allocated_bytes += allocator.size_of(memory);
    return memory;
}

void release(void *memory) {
    if (!memory) return;
    allocated_bytes -= allocator.size_of(memory);
    allocator.release(memory);
}
