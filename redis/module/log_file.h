/* The file that the module's log goes to. Only the log's thread writes it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    LOG_FILE_OFF,
    LOG_FILE_WRITING,
    LOG_FILE_FULL,
    LOG_FILE_EXISTS,
    LOG_FILE_FAILED,
} LogFileState;

/* Call before the thread starts. The file stops growing at `limit` bytes. False on failure. */
bool log_file_init(const char *name, uint64_t limit);

/* Records that the log cannot be written, for a cause that is an errno. */
void log_file_fail(int cause);

/* Starts a new file if there is none at the path. Call now and then. */
void log_file_start(void);

/* Appends whole rows, as far as the limit allows. */
void log_file_append(const char *rows, size_t length);

void log_file_close(void);

/* Any thread may call the rest. */
LogFileState log_file_state(void);
const char *log_file_state_name(LogFileState state);
const char *log_file_path(void);
uint64_t log_file_bytes(void);

/* Why the file is not being written, and what to do about it. */
const char *log_file_trouble(void);
