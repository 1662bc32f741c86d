#include "evict.h"

#include <math.h>
#include <unistd.h>

#include "keyspace.h"
#include "server.h"

/* After this long the server gets its turn, and Redis's own policy shares the work. */
enum { MOST_MICROSECONDS = 10000, EVICTIONS_BETWEEN_LOOKS = 16 };
/* Redis may free a collection of more than this many elements on another thread. */
enum { LAZY_ELEMENTS = 64, NAP_MICROSECONDS = 20, MOST_NAPS = 25 };
/* No key takes less, beside its name and value. */
enum { LEAST_OVERHEAD = 32 };
#define MOST_HEADROOM 0.02f

unsigned long long evictions;
static uint64_t random_state;

void evict_seed(uint64_t seed) { random_state = seed; }

/* SplitMix64, from "Fast Splittable Pseudorandom Number Generators". */
static double draw(void) {
    uint64_t bits = random_state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

/* A value takes memory as it arrives, before it is a key that could be evicted. With no room kept
 * for it, a large and useless one would first push out many small and useful ones. Beside other
 * modules, eviction waits for the event loop, and needs room for a whole turn's writes. */
static float target_ratio(bool ahead) {
    float least = server.other_modules ? 0.01f : 0.001f;
    float wanted = ahead ? largest_write / (float)server.maxmemory : 0;
    return 1 - fmaxf(least, fminf(wanted, MOST_HEADROOM));
}

/* Or the memory that is about to come back would be evicted a second time. */
static void wait_for_lazy_free(float ratio_before, size_t bytes) {
    float expected = ratio_before - 0.5f * (float)bytes / (float)server.maxmemory;
    for (int nap = 0; nap < MOST_NAPS && redis.GetUsedMemoryRatio() > expected; nap++)
        usleep(NAP_MICROSECONDS);
}

/* Tells everyone whom Redis tells: replicas, the append-only file, WATCH, client-side caches. */
static void announce(Context *context, String *name) {
    redis.SignalModifiedKey(context, name);
    redis.Replicate(context, "DEL", "s", name);
    if (!server.other_modules && !(redis.GetNotifyKeyspaceEvents() & ON_EVICTED)) return;
    notes.deaf = true;
    redis.NotifyKeyspaceEvent(context, ON_EVICTED, "evicted", name);
    notes.deaf = false;
}

/* Returns the bytes that this frees, at least. */
static size_t evict_one(Context *context, float ratio) {
    Choice choice;
    choose_victim(&cache, (double[DRAWS]){draw(), draw(), draw()}, &choice);
    Item *victim = choice.victim;
    size_t bytes = victim->size + victim->name->length + LEAST_OVERHEAD;
    String *name = keyspace_name(context, victim);
    Key *key = keyspace_open(context, name);
    int type = redis.KeyType(key);
    if (type == TYPE_NONE) {
        redis.CloseKey(key);
        keyspace_forget(victim, keyspace_scanning() ? REMOVE : EXPIRED);
        bytes = 0;
    } else {
        bool lazy = type != TYPE_STRING && redis.ValueLength(key) > LAZY_ELEMENTS;
        redis.DeleteKey(key);
        redis.CloseKey(key);
        log_eviction(&cache, &choice);
        cache_remove(&cache, victim);
        announce(context, name);
        evictions++;
        if (lazy) wait_for_lazy_free(ratio, bytes);
    }
    redis.FreeString(NULL, name);
    return bytes;
}

unsigned evict_to_target(Context *context, bool ahead) {
    if (!server.maxmemory) return 0;
    float target = target_ratio(ahead), ratio = redis.GetUsedMemoryRatio();
    if (ratio <= target || server_forbids_eviction(context)) return 0;
    /* The DELs for replicas take memory until this returns, so the ratio alone would overshoot. */
    double excess = (double)(ratio - target) * (double)server.maxmemory;
    unsigned long long before = evictions;
    uint64_t deadline = 0;
    for (unsigned i = 1; ratio > target && excess > 0 && cache.index.items.count; i++) {
        excess -= (double)evict_one(context, ratio);
        ratio = redis.GetUsedMemoryRatio();
        if (i % EVICTIONS_BETWEEN_LOOKS) continue;
        uint64_t now = redis.MonotonicMicroseconds();
        if (!deadline) deadline = now + MOST_MICROSECONDS;
        if (now > deadline) break;
    }
    return evictions - before;
}
