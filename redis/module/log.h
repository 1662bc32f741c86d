/* The module's log: CSV of accesses and evictions, with keyed hashes in place of keys.
 * The server only puts rows in a ring. A thread writes them, and rows that find the ring full
 * are counted and dropped. Until log_open succeeds, the other functions do nothing. */
#pragma once

#include "choice.h"

typedef enum { HIT, MISS, WRITE, FOUND, TTL, REMOVE, EXPIRED, EVICT, SPARE, LOST } Happening;
enum { NO_TTL = -1 };

typedef struct {
    const char *state;
    uint64_t bytes, lost_rows, buffer_bytes;
    bool failed;
} LogStatus;

extern bool logging;

/* Returns NULL, or why not. The file stops growing at `limit` bytes. */
const char *log_open(const char *path, uint64_t limit);
/* Writes what is left. False if the disk does not answer, and the thread is still running. */
bool log_close(void);
/* Reads the time for the rows that follow. */
void log_tick(void);
void log_event(Happening, uint64_t clock, uint64_t key, uint32_t size, uint16_t key_size,
               long long ttl_ms);
void log_eviction(const Cache *cache, const Choice *choice);
LogStatus log_status(void);
