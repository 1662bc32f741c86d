#include "log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>

static FILE *file;

const char *log_open(const char *path) {
    static char buffer[1 << 18];
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (descriptor < 0 || !(file = fdopen(descriptor, "w"))) return strerror(errno);
    setvbuf(file, buffer, _IOFBF, sizeof buffer);
    fputs("# harvest module log, format 1\n"
          "event,clock,key,size,time_ms,idle,age,hits,frequency,propensity\n",
          file);
    return NULL;
}

void log_access(const char *event, uint64_t clock, uint64_t key, size_t size) {
    if (!file) return;
    struct timeval now;
    gettimeofday(&now, NULL);
    fprintf(file, "%s,%" PRIu64 ",%" PRIu64 ",%zu,%lld,,,,,\n", event, clock, key, size,
            now.tv_sec * 1000LL + now.tv_usec / 1000);
}

static void log_candidate(const char *event, const Cache *cache, const Item *item) {
    uint64_t counters[COUNTERS];
    cache_counters(cache, item, counters);
    fprintf(file, "%s,%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",", event, cache->clock, item->key,
            counters[SIZE]);
    fprintf(file, ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",", counters[IDLE],
            counters[AGE], counters[HITS], counters[FREQUENCY]);
}

void log_eviction(const Cache *cache, Choice choice) {
    if (!file) return;
    log_candidate("evict", cache, choice.victim);
    fprintf(file, "%.9g\n", choice.propensity);
    for (size_t slot = 0; slot < choice.candidates; slot++) {
        if (cache->resident[slot] == choice.victim) continue;
        log_candidate("spare", cache, cache->resident[slot]);
        fputc('\n', file);
    }
}

void log_flush(void) {
    if (file) fflush(file);
}

bool log_failed(void) { return file && ferror(file); }
