/* An array in small chunks. It grows and shrinks without copying its elements, so that neither
 * the server's latency nor its memory jumps. A zeroed Array is empty. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "memory.h"

enum { CHUNK_BYTES = 8192 };

typedef struct {
    char **chunks;
    uint32_t count, chunk_count, chunk_room;
} Array;

#define AT(Type, array, index) ((Type *)array_at(array, index, sizeof(Type)))
#define PUSH(Type, array) ((Type *)array_push(array, sizeof(Type)))
#define TRUNCATE(Type, array, count) array_truncate(array, count, sizeof(Type))

static inline void *array_at(const Array *array, uint32_t index, uint32_t size) {
    uint32_t per_chunk = CHUNK_BYTES / size;
    return array->chunks[index / per_chunk] + index % per_chunk * size;
}

static inline void *array_push(Array *array, uint32_t size) {
    if (array->count == array->chunk_count * (CHUNK_BYTES / size)) {
        if (array->chunk_count == array->chunk_room) {
            char **chunks = allocate((array->chunk_room = 2 * array->chunk_room + 4) * sizeof *chunks);
            if (array->chunks) memcpy(chunks, array->chunks, array->chunk_count * sizeof *chunks);
            release(array->chunks);
            array->chunks = chunks;
        }
        array->chunks[array->chunk_count++] = allocate(CHUNK_BYTES);
    }
    return array_at(array, array->count++, size);
}

/* Keeps up to a chunk spare, so that a count that hovers allocates nothing. */
static inline void array_truncate(Array *array, uint32_t count, uint32_t size) {
    array->count = count;
    while (array->chunk_count * (CHUNK_BYTES / size) > count + CHUNK_BYTES / size + 16)
        release(array->chunks[--array->chunk_count]);
}

static inline void array_free(Array *array) {
    while (array->chunk_count) release(array->chunks[--array->chunk_count]);
    release(array->chunks);
    *array = (Array){0};
}
