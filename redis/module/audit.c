/* The module can evict only the keys that it knows. If others fill the memory, it would make room
 * for them by evicting all the rest, however useful. Not every write is announced: a module's data
 * type may say nothing, as Redis's vector sets do.
 *
 * So the two counts of keys are compared often, which is cheap. While Redis has more, the module
 * does not evict, and Redis's own policy does. Any difference also starts a scan, and makes the
 * module ask to be told of every new key from then on.
 *
 * A scan cannot mend everything: a name may be too long to be indexed. Scans that do not help
 * therefore come further and further apart. */
#include "audit.h"

#include "keyspace.h"
#include "scan.h"
#include "tracking.h"

enum {
    /* Counting takes two calls for each database, and so costs one call for each eviction. */
    EVICTIONS_PER_DATABASE = 2,
    /* Scans that the audit starts take at most a tenth of the time. */
    REST_PER_SCAN = 9,
    MOST_REST_MICROSECONDS = 600 * 1000 * 1000,
};

static bool keys_missing;
static int evictions_until_audit;

/* Of scans that the audit starts. Times are in microseconds. */
static struct {
    uint64_t started_at; /* 0 unless one is running */
    uint64_t rest;
    uint64_t allowed_at;
} repair;

/* Returns whether the counts are equal. */
static bool compare_counts(Context *context) {
    unsigned long long keys = 0;
    int database = 0;
    while (redis.SelectDb(context, database) == REDIS_OK) {
        keys += redis.DbSize(context);
        database++;
    }
    evictions_until_audit = EVICTIONS_PER_DATABASE * database;
    keys_missing = keys > cache.index.items.count;
    return keys == cache.index.items.count;
}

void audit_run(Context *context) {
    if (compare_counts(context) || scan_is_running()) return;
    tracking_listen_for_new_keys(context);

    uint64_t now = redis.MonotonicMicroseconds();
    if (now < repair.allowed_at) return;
    repair.started_at = now;
    scan_start(context);
}

void audit_before_eviction(Context *context) {
    evictions_until_audit--;
    if (evictions_until_audit <= 0) audit_run(context);
}

void audit_after_scan(Context *context) {
    bool mended = compare_counts(context);
    if (!repair.started_at) return;

    uint64_t now = redis.MonotonicMicroseconds();
    uint64_t least_rest = REST_PER_SCAN * (now - repair.started_at);
    repair.rest = mended ? 0 : 2 * repair.rest;
    if (repair.rest < least_rest) repair.rest = least_rest;
    if (repair.rest > MOST_REST_MICROSECONDS) repair.rest = MOST_REST_MICROSECONDS;
    repair.allowed_at = now + repair.rest;
    repair.started_at = 0;
}

bool audit_found_keys_missing(void) {
    return keys_missing;
}
