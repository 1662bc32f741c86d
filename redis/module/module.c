/* Loading and unloading, and when each part runs.
 *
 * Hooks take notes (notes.c). Between commands, the notes update the interpreter (keyspace.c),
 * and keys are evicted if memory is nearly full (evict.c). That happens on each turn of the event
 * loop, and before a command if the turn's writes would otherwise start Redis's own eviction,
 * which stays on as the backstop. */
#include <unistd.h>

#include "evict.h"
#include "keyspace.h"
#include "options.h"
#include "server.h"
#include "swap.h"
#include "valkey.h"

#define EXPORTED __attribute__((visibility("default")))
/* Redis's own eviction starts at 1. */
#define URGENT_RATIO 0.9998f
enum { NOTES_WORTH_A_CALL = 256, MOST_CALLS = 4 };

static Context *detached;
static bool counts_metadata, listening, loading;

static int evict_command(Context *context, String **arguments, int count) {
    (void)arguments, (void)count;
    int callers_database = redis.GetSelectedDb(context);
    keyspace_catch_up(context);
    unsigned evicted = swap_has_policy() ? evict_to_target(context, false) : 0;
    redis.SelectDb(context, callers_database);
    return redis.ReplyWithLongLong(context, evicted);
}

static bool urgent(void) {
    return redis.GetUsedMemoryRatio() > URGENT_RATIO && swap_has_policy() &&
           cache.index.items.count + notes.queue.count > 0 && !server_forbids_eviction(detached);
}

/* Redis sends a deletion on only from inside a command, so the filter calls the module's own. */
static void before_command(Filter *filter) {
    if (loading) return;
    for (int calls = 0; calls < MOST_CALLS; calls++) {
        if (notes.queue.count < NOTES_WORTH_A_CALL && !urgent()) break;
        if (!server_between_commands(detached)) break;
        Reply *reply = redis.Call(detached, "harvest.evict", "!");
        if (reply) redis.FreeCallReply(reply);
    }
    note_command(filter);
    if (redis.is_valkey) valkey_before_command(filter);
}

static int on_key_event(Context *context, int type, const char *event, String *name) {
    if (!loading) note_key_event(context, type, event, name);
    if (redis.is_valkey) valkey_after_key_event(context, event);
    return OK;
}

/* Not at load: the append-only file is replayed after that, unfiltered (see valkey.h). */
static void start_listening(Context *context) {
    int changes = ON_WRITE | ON_EXPIRED | ON_EVICTED | ON_MISS;
    redis.SubscribeToKeyspaceEvents(context, changes, on_key_event);
    keyspace_start_scan(context);
    listening = true;
}

/* Evicts after the sleep, when the last turn's replies no longer take memory. */
static void on_loop(Context *context, Event event, uint64_t phase, void *data) {
    (void)event, (void)data;
    if (loading) return;
    if (!listening) start_listening(context);
    if (notes.queue.count || phase == AFTER_SLEEP) keyspace_catch_up(context);
    if (phase == AFTER_SLEEP && swap_has_policy()) evict_to_target(context, true);
}

static void on_server_event(Context *context, Event event, uint64_t subevent, void *data) {
    if (event.id == EVENT_CONFIG) {
        server_read_memory_settings(context);
    } else if (event.id == EVENT_MODULE) {
        server_module_changed(((ModuleChange *)data)->name, subevent == MODULE_LOADED);
    } else if (event.id == EVENT_SHUTDOWN) {
        log_close();
    } else {
        if (event.id == EVENT_LOADING) loading = subevent < LOADING_ENDED;
        if (!loading) keyspace_start_scan(context);
    }
}

static void on_info(Info *info, int for_crash_report) {
    const char *idle = for_crash_report ? NULL : server_forbids_eviction(detached);
    LogStatus log = log_status();
    redis.InfoAddSection(info, "");
    redis.InfoAddFieldCString(info, "state", !swap_has_policy() ? "no_policy" : idle ?: "active");
    redis.InfoAddFieldULongLong(info, "evictions", evictions);
    redis.InfoAddFieldULongLong(info, "resident_keys", cache.index.items.count);
    redis.InfoAddFieldULongLong(info, "remembered_keys", cache.index.ghosts.count);
    redis.InfoAddFieldULongLong(info, "metadata_bytes", allocated_bytes);
    redis.InfoAddFieldULongLong(info, "metadata_counted", counts_metadata);
    redis.InfoAddFieldULongLong(info, "scanning", keyspace_scanning());
    redis.InfoAddFieldULongLong(info, "other_modules", server.other_modules);
    redis.InfoAddFieldCString(info, "log_state", log.state);
    redis.InfoAddFieldULongLong(info, "log_bytes", log.bytes);
    redis.InfoAddFieldULongLong(info, "log_lost_rows", log.lost_rows);
    redis.InfoAddFieldULongLong(info, "log_buffer_bytes", log.buffer_bytes);
    redis.InfoAddFieldULongLong(info, "log_failed", log.failed);
}

static void free_metadata(void) {
    index_free(&cache.index);
    array_free(&notes.queue);
    swap_free();
}

static int refuse(Context *context, const char *subject, const char *cause) {
    redis.Log(context, "warning", "Refusing to load: %s%s%s.", subject, *subject ? ": " : "", cause);
    free_metadata();
    return FAILED;
}

static int configure(Context *context, String **arguments, int count) {
    Options options;
    const char *error, *text = "";
    size_t length = 0;
    if ((error = read_options(&options, arguments, count)) || (error = server_inspect(context)))
        return refuse(context, "", error);
    if ((counts_metadata = options.count_metadata))
        allocator = (Allocator){redis.Alloc, redis.Free, redis.MallocSize};
    evict_seed(options.seed);
    cache_init(&cache, &(Policy){0});
    if (!notes_init(&cache)) return refuse(context, "", "the system gave no random bytes");
    if ((options.policy && (error = policy_read(options.policy, &text, &length))) ||
        (error = swap_policy(text, length)))
        return refuse(context, options.policy, error);
    if (options.log && access(options.log, F_OK) == 0)
        redis.Log(context, "warning", "%s exists. Logging starts once it is moved.", options.log);
    if (options.log && (error = log_open(options.log, options.log_limit)))
        return refuse(context, options.log, error);
    return OK;
}

static bool add_command(Context *context, const char *name, Command *command, const char *flags) {
    return redis.CreateCommand(context, name, command, flags, 0, 0, 0) == OK;
}

EXPORTED int RedisModule_OnLoad(Context *context, String **arguments, int count) {
    /* A second MODULE LOAD of this file shares the first one's variables. */
    if (detached) {
        redis.Log(context, "warning", "Refusing to load: harvest is loaded already.");
        return FAILED;
    }
    bool complete = bind_redis_api(context);
    redis.SetModuleAttribs(context, "harvest", 2, API_VERSION);
    if (!complete) return refuse(context, "", "the module needs Redis 7.0 or later, or Valkey");
    if (!add_command(context, "harvest.evict", evict_command, "write admin deny-script") ||
        !add_command(context, "harvest.policy", policy_command, "admin deny-script allow-stale"))
        return refuse(context, "", "harvest is loaded already");
    if (redis.is_valkey)
        redis.CreateCommand(context, "harvest.copy", copy_command, "write deny-oom", 1, 2, 1);
    if (configure(context, arguments, count) != OK) return FAILED;

    /* Nothing below fails. Redis does not undo all of it for a module that refuses to load. */
    redis.SetModuleOptions(context, NO_IMPLICIT_SIGNAL | HANDLES_ASYNC_LOAD);
    detached = redis.GetDetachedThreadSafeContext(context);
    redis.RegisterCommandFilter(context, before_command, FILTER_NOT_SELF);
    redis.RegisterInfoFunc(context, on_info);
    redis.SubscribeToServerEvent(context, (Event){EVENT_LOOP, 1}, on_loop);
    const int events[] = {EVENT_FLUSH,  EVENT_LOADING, EVENT_SWAP_DATABASES,
                          EVENT_CONFIG, EVENT_MODULE,  EVENT_SHUTDOWN};
    for (size_t i = 0; i < sizeof events / sizeof *events; i++)
        redis.SubscribeToServerEvent(context, (Event){events[i], 1}, on_server_event);
    return OK;
}

/* Redis itself refuses while a scan's timer is set. */
EXPORTED int RedisModule_OnUnload(Context *context) {
    if (!log_close()) {
        redis.Log(context, "warning", "The log's disk does not answer. Try again later.");
        return FAILED;
    }
    for (uint32_t i = 0; i < notes.queue.count; i++) {
        String *name = AT(Note, &notes.queue, i)->name;
        if (name) redis.FreeString(NULL, name);
    }
    free_metadata();
    redis.FreeThreadSafeContext(detached);
    detached = NULL;
    listening = false;
    return OK;
}
