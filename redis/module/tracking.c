/* Metadata takes memory from the data, which is fair only while the module evicts. Under
 * `noeviction` it would bring the application's out-of-memory errors forward. So there are three
 * cases:
 *
 *   - With a policy, and Redis free to evict any key, metadata counts toward maxmemory.
 *   - With only a log to write, it is kept outside maxmemory.
 *   - Otherwise there is none.
 *
 * To go from one to another, the old metadata is freed a slice at a time, and then a scan finds
 * the keys again. */
#include "tracking.h"

#include "audit.h"
#include "keyspace.h"
#include "notes.h"
#include "scan.h"
#include "server.h"
#include "swap.h"
#include "valkey.h"

/* About a millisecond's work. */
enum { ITEMS_FREED_AT_ONCE = 10000, REST_MILLISECONDS = 1 };

Tracking tracking;

static Tracking tracking_to_evict;
static bool freeing;
/* Redis 7 cannot take a subscription back, so the hook stays once it is set. */
static bool listening;
static bool listening_for_new_keys;

static Tracking wanted_tracking(void) {
    if (swap_has_policy() && server.evicts_any_key) return tracking_to_evict;
    return log_is_writing() ? TRACKING_UNCOUNTED : TRACKING_OFF;
}

static int on_key_event(Context *context, int type, const char *event, String *name) {
    if (tracking != TRACKING_OFF && !server.loading) note_key_event(context, type, event, name);
    if (redis.is_valkey) valkey_after_key_event(context, event);
    return REDIS_OK;
}

/* Every class of event that the server has, so that data types to come are heard of too. Left out
 * are those that only repeat another. */
static void listen(Context *context) {
    if (listening) return;
    int repeats = NOTIFY_LOADED | NOTIFY_NEW | NOTIFY_OVERWRITTEN | NOTIFY_TYPE_CHANGED;
    int classes = redis.GetKeyspaceNotificationFlagsAll() & ~repeats;
    redis.SubscribeToKeyspaceEvents(context, classes, on_key_event);
    listening = true;
}

void tracking_listen_for_new_keys(Context *context) {
    if (listening_for_new_keys) return;
    redis.SubscribeToKeyspaceEvents(context, NOTIFY_NEW, on_key_event);
    listening_for_new_keys = true;
}

static void start(Context *context, Tracking wanted) {
    allocator = SYSTEM_ALLOCATOR;
    if (wanted == TRACKING_COUNTED)
        allocator = (Allocator){redis.Alloc, redis.Free, redis.MallocSize};
    cache_start_empty(&cache);
    tracking = wanted;
    listen(context);
    scan_start(context);
    audit_run(context);
}

static void free_a_slice(Context *context, void *data) {
    freeing = !index_free_some(&cache.index, ITEMS_FREED_AT_ONCE);
    if (freeing) redis.CreateTimer(context, REST_MILLISECONDS, free_a_slice, data);
}

static void stop(Context *context) {
    keyspace_catch_up(context);
    tracking = TRACKING_OFF;
    scan_stop(context);
    notes_free();
    free_a_slice(context, NULL);
}

void tracking_init(bool count_metadata) {
    tracking_to_evict = count_metadata ? TRACKING_COUNTED : TRACKING_UNCOUNTED;
}

void tracking_update(Context *context) {
    Tracking wanted = wanted_tracking();
    if (wanted == tracking) return;
    if (tracking != TRACKING_OFF) stop(context);
    if (wanted != TRACKING_OFF && !freeing) start(context, wanted);
}

bool tracking_is_settled(void) {
    return !freeing && tracking == wanted_tracking();
}

void tracking_free(void) {
    tracking = TRACKING_OFF;
    notes_free();
    index_free(&cache.index);
    listening = false;
    listening_for_new_keys = false;
}
