/* A log is never overwritten, and never appended to, since each run hashes keys under another
 * secret. The log of an earlier run is set aside as FILE.1, FILE.2 and so on. So that restarts
 * cannot fill the disk, that stops once the logs set aside reach the limit together. Whatever else
 * is at the path stays there. Moving a file away always starts a new log. */
#include "log_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "files.h"

#define TITLE "# harvest module log, format "
#define COLUMNS "event,clock,key,size,time_ms,key_size,ttl_ms,idle,age,hits,frequency,propensity"
#define HEADER TITLE "2\n" COLUMNS "\n"

enum { NO_FILE = -1, OWNER_ONLY = 0600 };

static char path[PATH_MAX];
static uint64_t limit;
static int file = NO_FILE;
static bool has_had_file; /* so a log at the path is this run's own */

static _Atomic LogFileState state;
static _Atomic uint64_t bytes;
static _Atomic int failure;

static void stop(LogFileState why) {
    if (file != NO_FILE) close(file);
    file = NO_FILE;
    state = why;
}

void log_file_fail(int cause) {
    failure = cause;
    stop(LOG_FILE_FAILED);
}

bool log_file_init(const char *name, uint64_t most_bytes) {
    limit = most_bytes;
    has_had_file = false;
    state = LOG_FILE_WRITING;
    if (absolute_path(name, path)) return true;
    log_file_fail(ENAMETOOLONG);
    return false;
}

void log_file_close(void) {
    stop(LOG_FILE_OFF);
}

/* -------------------------------------- Earlier logs -------------------------------------- */

/* An empty file counts as a log, since a full disk leaves one. A server holds a lock on the log
 * that it is writing. */
static bool holds_finished_log(void) {
    struct stat facts;
    if (lstat(path, &facts) != 0 || !S_ISREG(facts.st_mode)) return false;
    int earlier = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (earlier < 0) return false;

    char title[sizeof TITLE] = "";
    ssize_t length = read(earlier, title, strlen(TITLE));
    bool is_log = length == 0 || strcmp(title, TITLE) == 0;
    bool is_in_use = flock(earlier, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    close(earlier);
    return is_log && !is_in_use;
}

/* Moves the file to the first free number. Returns false if the limit forbids it. */
static bool set_aside(void) {
    uint64_t bytes_set_aside = 0;
    for (int number = 1; bytes_set_aside < limit; number++) {
        char aside[PATH_MAX + sizeof ".2147483647"];
        snprintf(aside, sizeof aside, "%s.%d", path, number);
        struct stat facts;
        if (lstat(aside, &facts) != 0) {
            if (errno == ENOENT) rename(path, aside);
            return true;
        }
        bytes_set_aside += facts.st_size;
    }
    return false;
}

/* ----------------------------------------- Writing ---------------------------------------- */

void log_file_start(void) {
    if (!has_had_file && holds_finished_log() && !set_aside()) {
        stop(LOG_FILE_FULL);
        return;
    }
    int created = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, OWNER_ONLY);
    if (created < 0) {
        /* A log that has begun carries on, or keeps the state in which it ended. */
        if (has_had_file) return;
        failure = errno;
        stop(failure == EEXIST ? LOG_FILE_EXISTS : LOG_FILE_FAILED);
        return;
    }
    flock(created, LOCK_EX | LOCK_NB);
    stop(LOG_FILE_WRITING);
    file = created;
    has_had_file = true;
    bytes = 0;
    log_file_append(HEADER, strlen(HEADER));
}

/* How many bytes of whole rows there is room for. */
static size_t length_that_fits(const char *rows, size_t length) {
    if (bytes + length <= limit) return length;
    size_t fits = limit - bytes;
    while (fits > 0 && rows[fits - 1] != '\n') fits--;
    return fits;
}

void log_file_append(const char *rows, size_t length) {
    if (state != LOG_FILE_WRITING || length == 0) return;
    size_t fits = length_that_fits(rows, length);
    ssize_t written = write(file, rows, fits);
    if (written != (ssize_t)fits) {
        int cause = written < 0 ? errno : ENOSPC;
        /* The file always ends with a whole row. */
        if (ftruncate(file, bytes) != 0) cause = errno;
        log_file_fail(cause);
        return;
    }
    bytes += fits;
    if (fits < length) stop(LOG_FILE_FULL);
}

/* ----------------------------------------- Status ----------------------------------------- */

LogFileState log_file_state(void) {
    return atomic_load_explicit(&state, memory_order_relaxed);
}

const char *log_file_state_name(LogFileState named) {
    static const char *const NAMES[] = {
        [LOG_FILE_OFF] = "off",
        [LOG_FILE_WRITING] = "writing",
        [LOG_FILE_FULL] = "full",
        [LOG_FILE_EXISTS] = "file_exists",
        [LOG_FILE_FAILED] = "failed",
    };
    return NAMES[named];
}

const char *log_file_path(void) {
    return path;
}

uint64_t log_file_bytes(void) {
    return bytes;
}

const char *log_file_trouble(void) {
    switch (log_file_state()) {
    case LOG_FILE_FULL: return "log-limit is reached. Move the file away to start a new one";
    case LOG_FILE_EXISTS: return "another file is there. Logging starts once it is moved";
    default: return strerror(failure);
    }
}
