/* loadmodule harvest.so policy FILE [log FILE] [seed N]
 * Evicts string keys by a policy file, just before Redis would evict by its own policy. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>

#include "log.h"
#include "redis_api.h"
#include "siphash.h"

/* Redis's own eviction starts at 1, and stays on as the backstop. */
#define EVICT_ABOVE 0.999f

static Cache cache;
static Context *detached;
static uint64_t secret[2];
static unsigned short random_state[3];
static unsigned long long evictions;

static double draw(void) { return erand48(random_state); }

static uint64_t hash_of(const String *name) {
    size_t length;
    const char *bytes = redis.StringPtrLen(name, &length);
    return siphash(secret, bytes, length);
}

static void forget(Item *item) {
    log_access("remove", cache.clock, item->key, item->size);
    cache_remove(&cache, item);
}

static bool must_evict(Context *context) {
    return cache.resident_count > 0 && redis.GetUsedMemoryRatio() > EVICT_ABOVE &&
           !(redis.GetContextFlags(context) & (IN_LUA | IN_EXEC | IS_REPLICA | IS_LOADING)) &&
           !redis.AvoidReplicaTraffic();
}

static void evict_one(Context *context) {
    Choice choice = cache_choose(&cache, draw);
    log_eviction(&cache, choice);
    String *name = redis.CreateString(context, choice.victim->name, choice.victim->name_length);
    cache_remove(&cache, choice.victim);
    Key *key = redis.OpenKey(context, name, OPEN_WRITE | OPEN_NO_TOUCH);
    bool is_string = redis.KeyType(key) == TYPE_STRING;
    if (is_string) redis.DeleteKey(key);
    redis.CloseKey(key);
    if (is_string) {
        redis.Replicate(context, "DEL", "s", name);
        redis.NotifyKeyspaceEvent(context, ON_EVICTED, "evicted", name);
        evictions++;
    }
    redis.FreeString(context, name);
}

/* Deleting and replicating are safe only inside a command, so the filter calls this one. */
static int evict_command(Context *context, String **, int) {
    unsigned long long before = evictions;
    while (must_evict(context)) evict_one(context);
    return redis.ReplyWithLongLong(context, evictions - before);
}

static int keys_read_by(Filter *filter) {
    size_t length;
    const char *command = redis.StringPtrLen(redis.CommandFilterArgGet(filter, 0), &length);
    int arguments = redis.CommandFilterArgsCount(filter) - 1;
    if (strcasecmp(command, "mget") == 0) return arguments;
    return arguments > 0 && (strcasecmp(command, "get") == 0 || strcasecmp(command, "getex") == 0);
}

/* Runs before each command and before Redis's eviction. Redis has no notification for a hit. */
static void before_command(Filter *filter) {
    if (must_evict(detached)) {
        Reply *reply = redis.Call(detached, "harvest.evict", "!");
        if (reply) redis.FreeCallReply(reply);
    }
    for (int i = 1, keys = keys_read_by(filter); i <= keys; i++) {
        const Item *item = cache_read(&cache, hash_of(redis.CommandFilterArgGet(filter, i)));
        log_access(item->name ? "hit" : "miss", cache.clock, item->key, item->size);
    }
}

static int on_key_event(Context *context, int type, const char *event, String *name) {
    if (strcmp(event, "expire") == 0 || strcmp(event, "persist") == 0) return OK;
    uint64_t hash = hash_of(name);
    bool gone = type & (ON_EXPIRED | ON_EVICTED) || strcmp(event, "del") == 0;
    Key *key = gone ? NULL : redis.OpenKey(context, name, OPEN_READ | OPEN_NO_TOUCH);
    if (redis.KeyType(key) == TYPE_STRING) {
        size_t length, size = redis.ValueLength(key);
        const char *bytes = redis.StringPtrLen(name, &length);
        cache_write(&cache, hash, bytes, length, size);
        log_access("write", cache.clock, hash, size);
    } else {
        Item *item = cache_find(&cache, hash);
        if (item && item->name) forget(item);
    }
    redis.CloseKey(key);
    return OK;
}

static void on_server_event(Context *, Event event, uint64_t, void *) {
    if (event.id == EVENT_FLUSH)
        while (cache.resident_count > 0) forget(cache.resident[0]);
    log_flush();
}

static void on_info(Info *info, int) {
    redis.InfoAddSection(info, "");
    redis.InfoAddFieldULongLong(info, "evictions", evictions);
    redis.InfoAddFieldULongLong(info, "resident_keys", cache.resident_count);
    redis.InfoAddFieldULongLong(info, "remembered_keys", cache.absent_count);
    redis.InfoAddFieldULongLong(info, "metadata_bytes", cache.bytes);
    redis.InfoAddFieldULongLong(info, "log_failed", log_failed());
}

/* The filter is not told which database a command is for. */
static bool has_one_database(Context *context) {
    Reply *reply = redis.Call(context, "CONFIG", "cc", "GET", "databases");
    if (!reply) return false;
    size_t length = 0;
    Reply *value = redis.CallReplyArrayElement(reply, 1);
    const char *count = value ? redis.CallReplyStringPtr(value, &length) : NULL;
    bool one = length == 1 && *count == '1';
    redis.FreeCallReply(reply);
    return one;
}

static int refuse(Context *context, const char *subject, const char *cause) {
    redis.Log(context, "warning", "%s: %s", subject, cause);
    return FAILED;
}

static int configure(Context *context, String **arguments, int count) {
    const char *policy_path = NULL, *log_path = NULL, *seed = NULL, *error;
    bool understood = count % 2 == 0;
    for (int i = 0; i + 1 < count; i += 2) {
        const char *name = redis.StringPtrLen(arguments[i], NULL);
        const char *value = redis.StringPtrLen(arguments[i + 1], NULL);
        if (strcasecmp(name, "policy") == 0) policy_path = value;
        else if (strcasecmp(name, "log") == 0) log_path = value;
        else if (strcasecmp(name, "seed") == 0) seed = value;
        else understood = false;
    }
    if (!understood || !policy_path)
        return refuse(context, "arguments", "expected policy FILE [log FILE] [seed N]");
    if (!has_one_database(context)) return refuse(context, "redis.conf", "set `databases 1`");
    if (getentropy(secret, sizeof secret) || getentropy(random_state, sizeof random_state))
        return refuse(context, "getentropy", "the system gave no random bytes");
    if (seed) memcpy(random_state, &(uint64_t){strtoull(seed, NULL, 10)}, sizeof random_state);

    Policy policy;
    if ((error = policy_load(&policy, policy_path))) return refuse(context, policy_path, error);
    if (log_path && (error = log_open(log_path))) return refuse(context, log_path, error);
    cache_init(&cache, &policy);
    return OK;
}

__attribute__((visibility("default"))) int RedisModule_OnLoad(Context *context, String **arguments,
                                                              int count) {
    if (!bind_redis_api(context)) return FAILED;
    redis.SetModuleAttribs(context, "harvest", 1, API_VERSION);
    if (redis.CreateCommand(context, "harvest.evict", evict_command, "write", 0, 0, 0) != OK ||
        configure(context, arguments, count) != OK)
        return FAILED;
    detached = redis.GetDetachedThreadSafeContext(context);
    redis.RegisterCommandFilter(context, before_command, FILTER_NOT_SELF);
    redis.RegisterInfoFunc(context, on_info);
    int events = ON_GENERIC | ON_STRING | ON_EXPIRED | ON_EVICTED | ON_LOADED;
    redis.SubscribeToKeyspaceEvents(context, events, on_key_event);
    redis.SubscribeToServerEvent(context, (Event){EVENT_FLUSH, 1}, on_server_event);
    redis.SubscribeToServerEvent(context, (Event){EVENT_SHUTDOWN, 1}, on_server_event);
    redis.SubscribeToServerEvent(context, (Event){EVENT_CRON, 1}, on_server_event);
    return OK;
}
