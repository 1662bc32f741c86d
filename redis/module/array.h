/* An array in small chunks. It grows and shrinks without copying its elements, so that neither
 * the server's latency nor its memory jumps. A zeroed Array is empty.
 *
 * The macros pass the element's size as a constant, which turns the divisions into shifts and
 * multiplications. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "memory.h"

enum { CHUNK_BYTES = 8192, SPARE_ELEMENTS = 16 };

typedef struct {
    char **chunks;
    uint32_t count; /* of elements */
    uint32_t chunk_count;
    uint32_t chunk_room; /* how many pointers `chunks` can hold */
} Array;

#define ARRAY_AT(Type, array, index) ((Type *)array_at(array, index, sizeof(Type)))
#define ARRAY_PUSH(Type, array) ((Type *)array_push(array, sizeof(Type)))
#define ARRAY_TRUNCATE(Type, array, count) array_truncate(array, count, sizeof(Type))

static inline void *array_at(const Array *array, uint32_t index, uint32_t size) {
    uint32_t per_chunk = CHUNK_BYTES / size;
    char *chunk = array->chunks[index / per_chunk];
    return chunk + index % per_chunk * size;
}

static inline void array_add_chunk(Array *array) {
    if (array->chunk_count == array->chunk_room) {
        array->chunk_room = 2 * array->chunk_room + 4;
        char **chunks = allocate(array->chunk_room * sizeof *chunks);
        if (array->chunks) memcpy(chunks, array->chunks, array->chunk_count * sizeof *chunks);
        release(array->chunks);
        array->chunks = chunks;
    }
    array->chunks[array->chunk_count] = allocate(CHUNK_BYTES);
    array->chunk_count++;
}

static inline void array_drop_chunk(Array *array) {
    array->chunk_count--;
    release(array->chunks[array->chunk_count]);
}

/* Adds an element at the end, and returns it for the caller to fill in. */
static inline void *array_push(Array *array, uint32_t size) {
    uint32_t per_chunk = CHUNK_BYTES / size;
    if (array->count == array->chunk_count * per_chunk) array_add_chunk(array);
    array->count++;
    return array_at(array, array->count - 1, size);
}

/* Keeps up to a chunk spare, so that a count that hovers allocates nothing. */
static inline void array_truncate(Array *array, uint32_t count, uint32_t size) {
    uint32_t per_chunk = CHUNK_BYTES / size;
    array->count = count;
    while (array->chunk_count * per_chunk > count + per_chunk + SPARE_ELEMENTS)
        array_drop_chunk(array);
}

static inline void array_free(Array *array) {
    while (array->chunk_count > 0) array_drop_chunk(array);
    release(array->chunks);
    *array = (Array){0};
}
