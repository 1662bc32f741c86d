#define _GNU_SOURCE
#include "log.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { RING_ROWS = 1 << 16, TEXT_BYTES = 1 << 16, LONGEST_ROW = 256 };
enum { NAP_MICROSECONDS = 10000, NAPS_BETWEEN_LOOKS = 50, SECONDS_TO_CLOSE = 2 };
/* Larger samples would fill the log with keys that were spared. */
enum { MOST_SAMPLES_LOGGED = 8 };

static const char HEADER[] = "# harvest module log, format 2\n"
    "event,clock,key,size,time_ms,key_size,ttl_ms,idle,age,hits,frequency,propensity\n";
static const char *const EVENTS[] = {"hit",    "miss",    "write", "found", "ttl",
                                     "remove", "expired", "evict", "spare", "lost"};
typedef enum { WRITING, FULL, OCCUPIED, BROKEN } State;
static const char *const STATES[] = {"writing", "full", "file_exists", "failed"};

typedef struct {
    uint64_t clock, key, time_ms;
    int64_t ttl_ms;
    uint32_t size, counters[COUNTERS];
    uint16_t key_size;
    uint8_t event, ties; /* ties is 0 for an eviction by Redis */
    bool has_counters;
} Row;

bool logging;
static Row *ring;
static _Alignas(64) _Atomic uint64_t added;
static uint64_t now_ms, lost_rows, unreported_rows;

/* The thread's own, but for what is atomic. */
static _Alignas(64) _Atomic uint64_t taken, file_bytes;
static _Atomic State state;
static atomic_bool closing;
static pthread_t thread;
static char path[PATH_MAX];
static uint64_t limit;
static int file = -1;

static char *put_number(char *at, uint64_t number) {
    char digits[40], *end = digits + 20, *first = end;
    do *--first = '0' + number % 10;
    while (number /= 10);
    memcpy(at, first, 20);
    return at + (end - first);
}

static char *put_cell(char *at, bool known, uint64_t number) {
    *at++ = ',';
    return known ? put_number(at, number) : at;
}

static char *put_row(char *at, const Row *row) {
    at = stpcpy(at, EVENTS[row->event]);
    at = put_cell(at, true, row->clock);
    at = put_cell(at, true, row->key);
    at = put_cell(at, true, row->size);
    at = put_cell(at, true, row->time_ms);
    at = put_cell(at, row->key_size, row->key_size);
    at = put_cell(at, row->ttl_ms != NO_TTL, row->ttl_ms);
    for (int i = IDLE; i <= FREQUENCY; i++) at = put_cell(at, row->has_counters, row->counters[i]);
    *at++ = ',';
    if (row->event == EVICT && row->ties == 1) *at++ = '1';
    /* As a whole number with an exponent, since a locale may change the decimal point. */
    else if (row->event == EVICT && row->ties)
        at = stpcpy(put_number(at, 1000000000000 / row->ties), "e-12");
    *at++ = '\n';
    return at;
}

static void stop(State why) {
    if (file >= 0) close(file);
    file = -1;
    state = why;
}

/* The file always ends with a whole row. */
static void append(const char *text, size_t length) {
    if (state != WRITING || length == 0) return;
    size_t fits = length;
    if (file_bytes + length > limit)
        for (fits = limit - file_bytes; fits > 0 && text[fits - 1] != '\n';) fits--;
    if (write(file, text, fits) != (ssize_t)fits) {
        (void)!ftruncate(file, file_bytes);
        stop(BROKEN);
        return;
    }
    file_bytes += fits;
    if (fits < length) stop(FULL);
}

/* Never overwrites or appends: an older file has hashes under another secret. */
static void start_file(void) {
    int opened = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (opened < 0) {
        if (state == WRITING && file < 0) stop(errno == EEXIST ? OCCUPIED : BROKEN);
        return;
    }
    stop(WRITING);
    file = opened;
    file_bytes = 0;
    append(HEADER, sizeof HEADER - 1);
}

static void write_rows(void) {
    static char text[TEXT_BYTES + LONGEST_ROW];
    for (uint64_t row = taken, end = added; row < end;) {
        char *at = text;
        while (row < end && at < text + TEXT_BYTES) at = put_row(at, &ring[row++ % RING_ROWS]);
        taken = row;
        append(text, at - text);
    }
}

static void *run_writer(void *unused) {
    for (unsigned naps = 0;; naps++) {
        bool last = closing;
        /* Moving the file away starts a new one. */
        if (naps % NAPS_BETWEEN_LOOKS == 0) start_file();
        write_rows();
        if (last) break;
        usleep(NAP_MICROSECONDS);
    }
    stop(state);
    return unused;
}

const char *log_open(const char *name, uint64_t most_bytes) {
    /* An absolute path, since CONFIG SET dir moves the server. */
    char folder[PATH_MAX] = "";
    if (name[0] != '/' && !getcwd(folder, sizeof folder)) return strerror(errno);
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= PATH_MAX) return "too long a path";
    if (access(dirname(strcpy(folder, path)), W_OK | X_OK)) return strerror(errno);
    if (!(ring = malloc(RING_ROWS * sizeof *ring))) return strerror(errno);
    limit = most_bytes;
    state = WRITING;
    closing = false;

    /* Signals are for Redis's own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, run_writer, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) free(ring);
    logging = !error;
    return error ? strerror(error) : NULL;
}

bool log_close(void) {
    if (!logging) return true;
    closing = true;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += SECONDS_TO_CLOSE;
    if (pthread_timedjoin_np(thread, NULL, &deadline)) return false;
    free(ring);
    logging = false;
    return true;
}

void log_tick(void) {
    if (!logging) return;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    now_ms = now.tv_sec * 1000ULL + now.tv_nsec / 1000000;
}

static void add(Row row) {
    if (atomic_load_explicit(&state, memory_order_relaxed) != WRITING) return;
    uint64_t end = atomic_load_explicit(&added, memory_order_relaxed);
    if (end + 2 - taken > RING_ROWS) {
        lost_rows++;
        unreported_rows++;
        return;
    }
    row.time_ms = now_ms;
    if (unreported_rows)
        ring[end++ % RING_ROWS] = (Row){row.clock, 0, now_ms, NO_TTL, unreported_rows, .event = LOST};
    unreported_rows = 0;
    ring[end++ % RING_ROWS] = row;
    atomic_store_explicit(&added, end, memory_order_release);
}

void log_event(Happening event, uint64_t clock, uint64_t key, uint32_t size, uint16_t key_size,
               long long ttl_ms) {
    if (logging) add((Row){clock, key, 0, ttl_ms, size, .key_size = key_size, .event = event});
}

static void add_candidate(Happening event, const Cache *cache, const Item *item, int ties) {
    Row row = {cache->clock, item->record.key, 0, NO_TTL, item->size, .event = event, .ties = ties};
    if ((row.has_counters = !item->model)) item_counters(cache, item, row.counters);
    add(row);
}

void log_eviction(const Cache *cache, const Choice *choice) {
    if (!logging) return;
    add_candidate(EVICT, cache, choice->victim, choice->ties);
    if (choice->count > MOST_SAMPLES_LOGGED || cache->model) return;
    for (uint32_t i = 0; i < choice->count; i++)
        if (choice->candidates[i] != choice->victim)
            add_candidate(SPARE, cache, choice->candidates[i], choice->ties);
}

LogStatus log_status(void) {
    if (!logging) return (LogStatus){.state = "off"};
    return (LogStatus){STATES[state], file_bytes, lost_rows, RING_ROWS * sizeof *ring,
                       .failed = state == BROKEN || state == OCCUPIED};
}
