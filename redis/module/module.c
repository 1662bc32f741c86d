/* The Redis module: loading, unloading, and when each part runs. Start reading here.
 *
 * Hooks take notes of what clients do (notes.c). Between commands, the notes update what the
 * policy knows (keyspace.c, cache.c), and keys are evicted if memory is nearly full (evict.c).
 * That happens on each turn of the event loop, and also before a command if the turn's writes
 * would otherwise start Redis's own eviction, which stays on as the backstop.
 *
 * Three guards keep a policy from doing harm. Keys in constant use are spared (in_use.c). The
 * module does not evict while Redis has keys that it does not know (audit.c). And since Redis
 * aborts its start if a module fails to load, this one loads whatever is wrong, and then stands
 * idle and says why (status.c). */
#include <stdio.h>

#include "audit.h"
#include "evict.h"
#include "keyspace.h"
#include "names.h"
#include "notes.h"
#include "options.h"
#include "reads.h"
#include "scan.h"
#include "server.h"
#include "status.h"
#include "swap.h"
#include "tracking.h"
#include "valkey.h"
#include "victim.h"

#define EXPORTED __attribute__((visibility("default")))
#define MODULE_NAME "harvest"

enum { MODULE_VERSION = 3 };
enum { NOTES_WORTH_A_CALL = 256, MOST_CALLS_PER_COMMAND = 4 };

/* For the hooks that Redis gives no context. */
static Context *own_context;
/* Set by Redis's cron, ten times a second by default. */
static bool chores_are_due;

/* ------------------------------------------ Hooks ----------------------------------------- */

/* HARVEST.EVICT */
static int evict_command(Context *context, String **arguments, int count) {
    (void)arguments;
    (void)count;
    if (tracking == TRACKING_OFF) return redis.ReplyWithLongLong(context, 0);
    int callers_database = redis.GetSelectedDb(context);
    keyspace_catch_up(context);
    unsigned evicted = evict_to_target(context, false);
    redis.SelectDb(context, callers_database);
    return redis.ReplyWithLongLong(context, evicted);
}

/* Redis sends a deletion on to replicas only from inside a command, so the module calls its own. */
static void make_room_if_needed(void) {
    for (int calls = 0; calls < MOST_CALLS_PER_COMMAND; calls++) {
        bool needed = notes.queue.count >= NOTES_WORTH_A_CALL || evict_is_urgent(own_context);
        if (!needed || !server_is_between_commands(own_context)) return;
        Reply *reply = redis.Call(own_context, "harvest.evict", "!");
        if (reply) redis.FreeCallReply(reply);
    }
}

static void before_command(Filter *filter) {
    if (server.loading) return;
    if (tracking != TRACKING_OFF) {
        make_room_if_needed();
        note_command(own_context, filter);
    }
    if (redis.is_valkey) valkey_before_command(filter);
}

/* Runs before and after the event loop sleeps. Eviction comes after, when the last turn's replies
 * have been sent and take no memory. */
static void on_loop(Context *context, Event event, uint64_t phase, void *data) {
    (void)event;
    (void)data;
    if (server.loading) return;
    /* Tracking starts here and not at load, since the append-only file is replayed in between,
     * unfiltered (see valkey.h). */
    tracking_update(context);

    if (tracking != TRACKING_OFF) {
        if (notes.queue.count > 0 || phase == LOOP_AFTER_SLEEP) keyspace_catch_up(context);
        if (chores_are_due) audit_run(context);
        if (phase == LOOP_AFTER_SLEEP) evict_to_target(context, true);
    }
    if (chores_are_due) status_announce(context);
    chores_are_due = false;
}

/* After a load, a flush or SWAPDB, which Redis does not announce key by key. */
static void compare_all_keys(Context *context) {
    if (tracking != TRACKING_OFF && !server.loading) scan_start(context);
}

static void on_server_event(Context *context, Event event, uint64_t subevent, void *data) {
    switch (event.id) {
    case EVENT_CRON:
        chores_are_due = true;
        break;
    case EVENT_CONFIG:
        server_read_memory_settings(context);
        break;
    case EVENT_MODULE:
        server_module_changed(((ModuleChange *)data)->name, subevent == MODULE_LOADED);
        break;
    case EVENT_LOADING:
        server.loading = subevent < LOADING_ENDED;
        compare_all_keys(context);
        break;
    case EVENT_FLUSH:
    case EVENT_SWAP_DATABASES:
        compare_all_keys(context);
        break;
    case EVENT_SHUTDOWN:
        log_close();
        break;
    }
}

static void on_info(Info *info, int for_crash_report) {
    (void)for_crash_report;
    status_add_info(own_context, info);
}

/* ----------------------------------------- Loading ---------------------------------------- */

/* Returns what rules the module out for as long as this server runs, or STATE_ACTIVE. */
static State find_obstacle(Context *context) {
    if (redis.GetContextFlags(context) & CONTEXT_CLUSTER) return STATE_CLUSTER;
    if (redis.SelectDb(context, MAX_DATABASES) == REDIS_OK) return STATE_TOO_MANY_DATABASES;
    if (!server_has_del(context)) return STATE_DEL_RENAMED;
    if (!names_init()) return STATE_NO_RANDOMNESS;
    return STATE_ACTIVE;
}

static void add_commands(Context *context) {
    redis.CreateCommand(context, "harvest.evict", evict_command, "write admin deny-script",
                        0, 0, 0);
    redis.CreateCommand(context, "harvest.policy", policy_command, "admin deny-script allow-stale",
                        0, 0, 0);
    /* Its keys are the arguments from 1 to 2, in steps of 1. */
    if (redis.is_valkey)
        redis.CreateCommand(context, "harvest.copy", copy_command, "write deny-oom", 1, 2, 1);
}

static void add_hooks(Context *context) {
    static const int EVENTS[] = {
        EVENT_CRON,  EVENT_CONFIG,         EVENT_MODULE,   EVENT_LOADING,
        EVENT_FLUSH, EVENT_SWAP_DATABASES, EVENT_SHUTDOWN,
    };
    for (size_t i = 0; i < sizeof EVENTS / sizeof *EVENTS; i++)
        redis.SubscribeToServerEvent(context, (Event){EVENTS[i], EVENT_VERSION}, on_server_event);
    redis.SubscribeToServerEvent(context, (Event){EVENT_LOOP, EVENT_VERSION}, on_loop);
    redis.RegisterCommandFilter(context, before_command, FILTER_NOT_SELF);
}

static void start(Context *context, const Options *options) {
    reads_init();
    victim_seed(options->seed);
    tracking_init(options->count_metadata);
    if (options->log) log_open(options->log, options->log_limit);
    add_hooks(context);
    chores_are_due = true;
}

static void load(Context *context, String **arguments, int count) {
    own_context = redis.GetDetachedThreadSafeContext(context);
    add_commands(context);
    redis.RegisterInfoFunc(context, on_info);
    server_init(context);

    Options options;
    const char *error = read_options(&options, arguments, count);
    if (error) redis.Log(context, "warning", "The module's arguments are wrong: %s.", error);
    swap_init(context, options.policy);

    State obstacle = error ? STATE_BAD_ARGUMENTS : find_obstacle(context);
    status_init(obstacle);
    if (obstacle == STATE_ACTIVE) {
        start(context, &options);
    } else {
        status_announce(context);
    }
}

/* The loadmodule line may be there twice: CONFIG REWRITE repeats one from an included file. Each
 * module needs a name of its own. */
static void name_spare_copy(char *name, size_t size) {
    int number = 1;
    do {
        snprintf(name, size, SPARE_COPY_PREFIX "%d", number);
        number++;
    } while (redis.IsModuleNameBusy(name));
}

EXPORTED int RedisModule_OnLoad(Context *context, String **arguments, int count) {
    bool has_whole_api = bind_redis_api(context);
    bool is_spare = redis.IsModuleNameBusy(MODULE_NAME);
    char name[sizeof SPARE_COPY_PREFIX "2147483647"] = MODULE_NAME;
    if (is_spare) name_spare_copy(name, sizeof name);
    redis.SetModuleAttribs(context, name, MODULE_VERSION, API_VERSION);

    if (!has_whole_api) {
        redis.Log(context, "warning", "Standing idle. The module needs Redis 7.0 or later.");
        return REDIS_OK;
    }
    redis.SetModuleOptions(context, NO_IMPLICIT_SIGNAL | HANDLES_ASYNC_LOAD);
    if (is_spare) {
        redis.Log(context, "warning", "This copy stands idle: harvest is loaded already.");
    } else {
        load(context, arguments, count);
    }
    return REDIS_OK;
}

/* Redis itself refuses to unload a module while one of its timers is set. */
EXPORTED int RedisModule_OnUnload(Context *context) {
    /* A spare copy of the same file shares these variables, but has no commands of its own. */
    if (!own_context || !redis.GetCommand(context, "harvest.policy")) return REDIS_OK;
    if (!log_close()) {
        redis.Log(context, "warning", "The log's disk does not answer. Try again later.");
        return REDIS_ERR;
    }
    tracking_free();
    swap_free();
    redis.FreeThreadSafeContext(own_context);
    own_context = NULL;
    return REDIS_OK;
}
