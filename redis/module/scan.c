/* A scan has two passes. The first drops the items whose keys Redis does not have, and the second
 * adds the keys that have no item. It works from a timer, a slice at a time, so that the server
 * keeps answering. */
#include "scan.h"

#include "audit.h"
#include "keyspace.h"
#include "names.h"
#include "notes.h"

enum { SLICE_MICROSECONDS = 1000, REST_MILLISECONDS = 1, STEPS_PER_CLOCK_READ = 32 };

static struct {
    Cursor *cursor; /* NULL unless a scan is running */
    TimerId timer;
    uint32_t unchecked_items;
    int database;
} scan;

static void drop_if_gone(Context *context, Item *item) {
    String *name = name_select(context, item);
    Key *key = keyspace_open(context, name);
    if (redis.KeyType(key) == TYPE_NONE) keyspace_forget(item, LOG_REMOVE);
    redis.CloseKey(key);
    redis.FreeString(NULL, name);
}

/* Returns false when both passes are done. */
static bool take_step(Context *context) {
    /* Items are checked from the last one down, since a removal moves the last one. */
    if (scan.unchecked_items > cache.index.items.count)
        scan.unchecked_items = cache.index.items.count;
    if (scan.unchecked_items > 0) {
        scan.unchecked_items--;
        drop_if_gone(context, item_at(&cache.index, scan.unchecked_items));
        return true;
    }

    if (redis.SelectDb(context, scan.database) != REDIS_OK) return false;
    bool database_has_more = redis.Scan(context, scan.cursor, note_found, NULL);
    if (!database_has_more) {
        redis.ScanCursorRestart(scan.cursor);
        scan.database++;
    }
    return true;
}

/* Returns false when the scan is done. */
static bool work_for_a_slice(Context *context) {
    if (redis.GetContextFlags(context) & (CONTEXT_LOADING | CONTEXT_IN_SCRIPT)) return true;
    uint64_t deadline = redis.MonotonicMicroseconds() + SLICE_MICROSECONDS;
    while (redis.MonotonicMicroseconds() < deadline) {
        keyspace_catch_up(context);
        for (int step = 0; step < STEPS_PER_CLOCK_READ; step++) {
            if (!take_step(context)) return false;
        }
    }
    return true;
}

static void destroy_cursor(void) {
    redis.ScanCursorDestroy(scan.cursor);
    scan.cursor = NULL;
}

static void on_timer(Context *context, void *data) {
    if (work_for_a_slice(context)) {
        scan.timer = redis.CreateTimer(context, REST_MILLISECONDS, on_timer, data);
        return;
    }
    destroy_cursor();
    keyspace_catch_up(context);
    audit_after_scan(context);
}

void scan_start(Context *context) {
    if (scan.cursor) {
        redis.ScanCursorRestart(scan.cursor);
    } else {
        scan.cursor = redis.ScanCursorCreate();
        scan.timer = redis.CreateTimer(context, 0, on_timer, NULL);
    }
    scan.unchecked_items = UINT32_MAX;
    scan.database = 0;
}

void scan_stop(Context *context) {
    if (!scan.cursor) return;
    redis.StopTimer(context, scan.timer, NULL);
    destroy_cursor();
}

bool scan_is_running(void) {
    return scan.cursor != NULL;
}
