/* The module's log: CSV of accesses and evictions, with keyed hashes in place of keys.
 * Until the log is open, the functions that add rows do nothing. */
#pragma once

#include "choice.h"
#include "log_file.h"

typedef enum {
    LOG_HIT,
    LOG_MISS,
    LOG_WRITE,
    LOG_FOUND,
    LOG_TTL,
    LOG_REMOVE,
    LOG_EXPIRED,
    LOG_EVICT,
    LOG_SPARE,
    LOG_LOST,
} LogEvent;

enum { NO_TTL = -1 };

typedef struct {
    LogFileState state;
    uint64_t bytes;
    uint64_t lost_rows;
    uint64_t buffer_bytes;
} LogStatus;

extern bool log_is_open;

/* Starts the log, which stops growing at `limit` bytes. Any failure shows in its status. */
void log_open(const char *path, uint64_t limit);

/* Writes what is left. Returns false if the disk does not answer, and the thread still runs. */
bool log_close(void);

bool log_is_writing(void);
LogStatus log_status(void);

/* Reads the time for the rows that follow. */
void log_read_time(void);

/* Adds a row about a resident key, or about an absent one. */
void log_key(LogEvent event, uint64_t clock, const Item *item, long long ttl_ms);
void log_absent_key(LogEvent event, uint64_t clock, uint64_t key);

/* Adds a row for the policy's victim, and one for each candidate that it spared. */
void log_choice(const Cache *cache, const Choice *choice);
