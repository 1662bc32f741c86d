/* The server must never wait for a disk. So it only puts rows in a ring, from which a thread takes
 * them to format and write. Each side advances a count of its own and reads the other's, so there
 * is no lock. Rows that find the ring full are dropped, and a `lost` row says how many. */
#define _GNU_SOURCE
#include "log.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "names.h"

enum { RING_ROWS = 1 << 16, TEXT_BYTES = 1 << 16, LONGEST_ROW = 256, LONGEST_NUMBER = 20 };
enum { NAP_MICROSECONDS = 10000, NAPS_PER_FILE_CHECK = 50, SECONDS_TO_CLOSE = 2 };
/* Larger samples would fill the log with keys that were spared. */
enum { MOST_SAMPLES_LOGGED = 8 };
enum { CACHE_LINE = 64 };

static const char *const EVENT_NAMES[] = {
    [LOG_HIT] = "hit",
    [LOG_MISS] = "miss",
    [LOG_WRITE] = "write",
    [LOG_FOUND] = "found",
    [LOG_TTL] = "ttl",
    [LOG_REMOVE] = "remove",
    [LOG_EXPIRED] = "expired",
    [LOG_EVICT] = "evict",
    [LOG_SPARE] = "spare",
    [LOG_LOST] = "lost",
};

typedef struct {
    uint64_t clock;
    uint64_t key;
    uint64_t time_ms;
    int64_t ttl_ms;
    uint32_t size;
    uint32_t counters[COUNTERS];
    uint16_t key_size; /* 0 if unknown */
    uint8_t event;
    uint8_t ties; /* 0 unless the policy chose the victim */
    bool has_counters;
} Row;

bool log_is_open;

static Row *ring;
static pthread_t writer;
static atomic_bool closing;

/* Each count has a cache line to itself, or the two threads would slow each other. */
static _Alignas(CACHE_LINE) _Atomic uint64_t rows_added;
static _Alignas(CACHE_LINE) _Atomic uint64_t rows_taken;

/* The server's own. */
static uint64_t now_ms;
static uint64_t lost_rows;
static uint64_t unreported_rows;

/* ------------------------------------ The writer's side ----------------------------------- */

/* Each put function writes at `at`, and returns where it ended. printf() is much slower. */
static char *put_number(char *at, uint64_t number) {
    char digits[2 * LONGEST_NUMBER];
    char *end = digits + LONGEST_NUMBER;
    char *first = end;
    do {
        first--;
        *first = '0' + number % 10;
        number /= 10;
    } while (number > 0);
    /* A copy of a fixed length needs no call. What follows the digits is written over. */
    memcpy(at, first, LONGEST_NUMBER);
    return at + (end - first);
}

static char *put_cell(char *at, uint64_t number) {
    *at++ = ',';
    return put_number(at, number);
}

static char *put_optional_cell(char *at, bool known, uint64_t number) {
    *at++ = ',';
    return known ? put_number(at, number) : at;
}

/* A fraction is written as a whole number and an exponent, since a locale may change the point. */
static char *put_propensity(char *at, const Row *row) {
    *at++ = ',';
    if (row->event != LOG_EVICT || row->ties == 0) return at;
    if (row->ties == 1) return put_number(at, 1);
    at = put_number(at, 1000000000000 / row->ties);
    return stpcpy(at, "e-12");
}

static char *put_row(char *at, const Row *row) {
    at = stpcpy(at, EVENT_NAMES[row->event]);
    at = put_cell(at, row->clock);
    at = put_cell(at, row->key);
    at = put_cell(at, row->size);
    at = put_cell(at, row->time_ms);
    at = put_optional_cell(at, row->key_size != 0, row->key_size);
    at = put_optional_cell(at, row->ttl_ms != NO_TTL, row->ttl_ms);
    for (int counter = IDLE; counter <= FREQUENCY; counter++)
        at = put_optional_cell(at, row->has_counters, row->counters[counter]);
    at = put_propensity(at, row);
    *at++ = '\n';
    return at;
}

static void write_waiting_rows(void) {
    static char text[TEXT_BYTES + LONGEST_ROW];
    uint64_t next = rows_taken;
    uint64_t end = rows_added;
    while (next < end) {
        char *at = text;
        while (next < end && at < text + TEXT_BYTES) {
            at = put_row(at, &ring[next % RING_ROWS]);
            next++;
        }
        rows_taken = next;
        log_file_append(text, at - text);
    }
}

static void *run_writer(void *unused) {
    for (unsigned naps = 0;; naps++) {
        /* Read first, so that the last round has every row that was added before the close. */
        bool is_last_round = closing;
        if (naps % NAPS_PER_FILE_CHECK == 0) log_file_start();
        write_waiting_rows();
        if (is_last_round) break;
        usleep(NAP_MICROSECONDS);
    }
    log_file_close();
    return unused;
}

/* ----------------------------------- Opening and closing ---------------------------------- */

/* Returns 0 or an errno. The thread starts with all signals blocked: they are for Redis's own. */
static int start_writer(void) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&writer, NULL, run_writer, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

void log_open(const char *path, uint64_t limit) {
    if (!log_file_init(path, limit)) return;
    closing = false;
    ring = malloc(RING_ROWS * sizeof *ring);
    int error = ring ? start_writer() : ENOMEM;
    if (error) {
        free(ring);
        log_file_fail(error);
        return;
    }
    log_is_open = true;
}

bool log_close(void) {
    if (!log_is_open) return true;
    closing = true;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += SECONDS_TO_CLOSE;
    if (pthread_timedjoin_np(writer, NULL, &deadline) != 0) return false;
    free(ring);
    log_is_open = false;
    return true;
}

bool log_is_writing(void) {
    return log_is_open && log_file_state() == LOG_FILE_WRITING;
}

LogStatus log_status(void) {
    return (LogStatus){
        .state = log_file_state(),
        .bytes = log_file_bytes(),
        .lost_rows = lost_rows,
        .buffer_bytes = log_is_open ? RING_ROWS * sizeof *ring : 0,
    };
}

/* ------------------------------------ The server's side ----------------------------------- */

void log_read_time(void) {
    if (!log_is_open) return;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    now_ms = now.tv_sec * 1000ULL + now.tv_nsec / 1000000;
}

static Row new_row(LogEvent event, uint64_t clock, uint64_t key, uint32_t size) {
    return (Row){
        .event = event,
        .clock = clock,
        .key = key,
        .size = size,
        .time_ms = now_ms,
        .ttl_ms = NO_TTL,
    };
}

static void add_row(const Row *row) {
    uint64_t end = atomic_load_explicit(&rows_added, memory_order_relaxed);
    /* There must be room for a `lost` row as well. */
    if (end + 2 - rows_taken > RING_ROWS) {
        lost_rows++;
        unreported_rows++;
        return;
    }
    if (unreported_rows > 0) {
        ring[end % RING_ROWS] = new_row(LOG_LOST, row->clock, 0, unreported_rows);
        end++;
        unreported_rows = 0;
    }
    ring[end % RING_ROWS] = *row;
    atomic_store_explicit(&rows_added, end + 1, memory_order_release);
}

void log_key(LogEvent event, uint64_t clock, const Item *item, long long ttl_ms) {
    if (!log_is_writing()) return;
    Row row = new_row(event, clock, item->record.key, item->size);
    row.key_size = item->name->length;
    row.ttl_ms = ttl_ms;
    add_row(&row);
}

void log_absent_key(LogEvent event, uint64_t clock, uint64_t key) {
    if (!log_is_writing()) return;
    Row row = new_row(event, clock, key, 0);
    add_row(&row);
}

static void log_candidate(LogEvent event, const Cache *cache, const Item *item, int ties) {
    Row row = new_row(event, cache->clock, item->record.key, item->size);
    row.ties = ties;
    row.has_counters = !cache->policy.has_model;
    if (row.has_counters) item_counters(cache, item, row.counters);
    add_row(&row);
}

void log_choice(const Cache *cache, const Choice *choice) {
    if (!log_is_writing()) return;
    log_candidate(LOG_EVICT, cache, choice->victim, choice->ties);
    if (choice->count > MOST_SAMPLES_LOGGED || cache->policy.has_model) return;
    for (uint32_t i = 0; i < choice->count; i++) {
        const Item *candidate = choice->candidates[i];
        if (candidate != choice->victim) log_candidate(LOG_SPARE, cache, candidate, choice->ties);
    }
}
