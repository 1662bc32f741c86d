/* Redis evicts when its memory passes maxmemory. The module keeps memory a little below that, so
 * Redis's own policy has nothing to do, yet is there whenever the module falls behind or stands
 * idle. Memory is given here as a ratio to maxmemory. */
#include "evict.h"

#include <math.h>
#include <unistd.h>

#include "audit.h"
#include "in_use.h"
#include "keyspace.h"
#include "names.h"
#include "notes.h"
#include "scan.h"
#include "server.h"
#include "status.h"
#include "victim.h"

#define URGENT_RATIO 0.9998f
#define USUAL_HEADROOM 0.001f
#define HEADROOM_BESIDE_MODULES 0.01f
#define MOST_HEADROOM 0.02f

/* After this long the server gets its turn, and Redis's own policy shares the work. */
enum { MOST_MICROSECONDS = 10000, EVICTIONS_PER_CLOCK_READ = 16 };
/* Redis may free a collection of more than this many elements on another thread. */
enum { LAZY_ELEMENTS = 64, NAP_MICROSECONDS = 20, MOST_NAPS = 25 };
/* No key takes less, beside its name and value. */
enum { LEAST_OVERHEAD = 32 };

EvictionCounts eviction_counts;

/* A value takes memory as it arrives, before it is a key that could be evicted. With no room kept
 * for it, a large and useless one would first push out many small and useful ones. Beside other
 * modules, eviction waits for the event loop, and needs room for a whole turn's writes. */
static float target_ratio(bool look_ahead) {
    float headroom = server.other_modules ? HEADROOM_BESIDE_MODULES : USUAL_HEADROOM;
    if (look_ahead) {
        float next_value = fminf(largest_write / (float)server.maxmemory, MOST_HEADROOM);
        headroom = fmaxf(headroom, next_value);
    }
    return 1 - headroom;
}

/* Waits until half of a value's memory is back. Otherwise other keys would go in its place. */
static void wait_for_lazy_free(float ratio_before, size_t bytes) {
    float expected = ratio_before - 0.5f * (float)bytes / (float)server.maxmemory;
    for (int nap = 0; nap < MOST_NAPS; nap++) {
        if (redis.GetUsedMemoryRatio() <= expected) return;
        usleep(NAP_MICROSECONDS);
    }
}

/* Tells everyone whom Redis tells: WATCH and client-side caches, replicas and the append-only
 * file, and subscribers. */
static void announce_eviction(Context *context, String *name) {
    redis.SignalModifiedKey(context, name);
    redis.Replicate(context, "DEL", "s", name);

    bool has_listeners = server.other_modules || (redis.GetNotifyKeyspaceEvents() & NOTIFY_EVICTED);
    if (!has_listeners) return;
    notes.muted = true;
    redis.NotifyKeyspaceEvent(context, NOTIFY_EVICTED, "evicted", name);
    notes.muted = false;
}

typedef enum { WAS_GONE, FREED, FREED_LAZILY } Deletion;

static Deletion delete_key(Context *context, String *name) {
    Key *key = keyspace_open(context, name);
    int type = redis.KeyType(key);
    Deletion deletion = WAS_GONE;
    if (type != TYPE_NONE) {
        bool is_long = type != TYPE_STRING && redis.ValueLength(key) > LAZY_ELEMENTS;
        deletion = is_long ? FREED_LAZILY : FREED;
        redis.DeleteKey(key);
    }
    redis.CloseKey(key);
    return deletion;
}

/* Returns the bytes that this frees, at least. `ratio` is the memory in use beforehand. */
static size_t evict_one(Context *context, float ratio) {
    Choice choice;
    bool by_policy = victim_choose(&cache, &choice);
    if (!by_policy) eviction_counts.spared++;

    Item *victim = choice.victim;
    size_t bytes = victim->size + victim->name->length + LEAST_OVERHEAD;
    String *name = name_select(context, victim);
    Deletion deletion = delete_key(context, name);
    if (deletion == WAS_GONE) {
        keyspace_forget(victim, scan_is_running() ? LOG_REMOVE : LOG_EXPIRED);
        redis.FreeString(NULL, name);
        return 0;
    }

    if (by_policy) {
        log_choice(&cache, &choice);
    } else {
        log_key(LOG_EVICT, cache.clock, victim, NO_TTL);
    }
    in_use_depart(victim);
    cache_remove(&cache, victim);
    announce_eviction(context, name);
    eviction_counts.evicted++;
    if (deletion == FREED_LAZILY) wait_for_lazy_free(ratio, bytes);
    redis.FreeString(NULL, name);
    return bytes;
}

/* `deadline` starts as 0. Most batches are too short ever to read the clock. */
static bool is_out_of_time(unsigned attempts, uint64_t *deadline) {
    if (attempts % EVICTIONS_PER_CLOCK_READ != 0) return false;
    uint64_t now = redis.MonotonicMicroseconds();
    if (*deadline == 0) *deadline = now + MOST_MICROSECONDS;
    return now > *deadline;
}

bool evict_is_urgent(Context *context) {
    if (redis.GetUsedMemoryRatio() <= URGENT_RATIO) return false;
    if (cache.index.items.count == 0 && notes.queue.count == 0) return false;
    return status_now(context) == STATE_ACTIVE;
}

unsigned evict_to_target(Context *context, bool look_ahead) {
    if (!server.maxmemory) return 0;
    float target = target_ratio(look_ahead);
    float ratio = redis.GetUsedMemoryRatio();
    if (ratio <= target || status_now(context) != STATE_ACTIVE) return 0;

    /* The DELs for replicas take memory until this returns, so the ratio alone would overshoot. */
    double excess_bytes = (double)(ratio - target) * (double)server.maxmemory;
    unsigned long long evicted_before = eviction_counts.evicted;
    unsigned attempts = 0;
    uint64_t deadline = 0;
    while (ratio > target && excess_bytes > 0 && cache.index.items.count > 0) {
        audit_before_eviction(context);
        if (audit_found_keys_missing()) break;
        excess_bytes -= (double)evict_one(context, ratio);
        ratio = redis.GetUsedMemoryRatio();
        attempts++;
        if (is_out_of_time(attempts, &deadline)) break;
    }
    return eviction_counts.evicted - evicted_before;
}
