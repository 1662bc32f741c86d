/* Works out the module's state, and puts it into words. */
#include "status.h"

#include "audit.h"
#include "evict.h"
#include "keyspace.h"
#include "scan.h"
#include "server.h"
#include "swap.h"
#include "tracking.h"

/* The reasons have no commas, at which clients would split a field of INFO. */
static const struct {
    const char *name;
    const char *reason;
} STATES[] = {
    [STATE_ACTIVE] = {"active", "The module evicts by its policy."},
    [STATE_BAD_ARGUMENTS] = {"bad_arguments", "The arguments on the loadmodule line are wrong."},
    [STATE_NO_RANDOMNESS] = {"no_randomness", "The system gave no random bytes."},
    [STATE_CLUSTER] = {"cluster", "In cluster mode slots move without the module being told."},
    [STATE_TOO_MANY_DATABASES] = {"too_many_databases",
                                  "The module tells 65536 databases apart. Lower `databases`."},
    [STATE_DEL_RENAMED] = {"del_renamed",
                           "DEL is renamed. Evictions would reach neither replicas nor the "
                           "append-only file. Restrict it with an ACL instead."},
    [STATE_BAD_POLICY] = {"bad_policy", "The policy file cannot be used. Deploy a policy."},
    [STATE_NO_POLICY] = {"no_policy", "There is no policy. Redis evicts by its own."},
    [STATE_REPLICA] = {"replica", "A replica leaves eviction to its primary."},
    [STATE_LOADING] = {"loading", "Redis is loading its data."},
    [STATE_NO_MAXMEMORY] = {"no_maxmemory", "maxmemory is not set."},
    [STATE_NOT_ALLKEYS] = {"not_allkeys",
                           "This maxmemory-policy promises to keep keys that the module might "
                           "evict. Set it to allkeys-lfu if all the data is a cache."},
    [STATE_PAUSED] = {"paused", "Writes are paused."},
    [STATE_OUT_OF_STEP] = {"out_of_step",
                           "Redis has keys that the module does not know. Redis evicts by its own "
                           "policy until the module has caught up."},
};

enum { NOTHING_YET = -1 };

static State lasting_obstacle;
static int announced_state;
static int announced_log_state;

void status_init(State obstacle) {
    lasting_obstacle = obstacle;
    announced_state = NOTHING_YET;
    announced_log_state = NOTHING_YET;
}

State status_now(Context *context) {
    if (lasting_obstacle != STATE_ACTIVE) return lasting_obstacle;
    if (!swap_has_policy()) return swap_file_was_bad() ? STATE_BAD_POLICY : STATE_NO_POLICY;

    int flags = redis.GetContextFlags(context);
    if (flags & CONTEXT_REPLICA) return STATE_REPLICA;
    if (flags & CONTEXT_LOADING) return STATE_LOADING;
    if (!server.maxmemory) return STATE_NO_MAXMEMORY;
    if (!server.evicts_any_key) return STATE_NOT_ALLKEYS;
    if (redis.AvoidReplicaTraffic()) return STATE_PAUSED;
    if (!tracking_is_settled() || audit_found_keys_missing()) return STATE_OUT_OF_STEP;
    return STATE_ACTIVE;
}

static void announce_state(Context *context) {
    State state = status_now(context);
    if ((int)state == announced_state) return;
    announced_state = state;

    const char *reason = STATES[state].reason;
    if (state == STATE_ACTIVE) {
        redis.Log(context, "notice", "%s", reason);
    } else {
        redis.Log(context, "warning", "Standing idle (%s). %s", STATES[state].name, reason);
    }
}

static void announce_log_state(Context *context) {
    LogStatus log = log_status();
    if ((int)log.state == announced_log_state) return;
    announced_log_state = log.state;
    if (log.state == LOG_FILE_OFF || log.state == LOG_FILE_WRITING) return;
    redis.Log(context, "warning", "Not writing the log %s: %s.", log_file_path(),
              log_file_trouble());
}

void status_announce(Context *context) {
    announce_state(context);
    announce_log_state(context);
}

static void add_log_info(Info *info) {
    LogStatus log = log_status();
    bool failed = log.state == LOG_FILE_EXISTS || log.state == LOG_FILE_FAILED;
    redis.InfoAddFieldCString(info, "log_state", log_file_state_name(log.state));
    redis.InfoAddFieldULongLong(info, "log_bytes", log.bytes);
    redis.InfoAddFieldULongLong(info, "log_lost_rows", log.lost_rows);
    redis.InfoAddFieldULongLong(info, "log_buffer_bytes", log.buffer_bytes);
    redis.InfoAddFieldULongLong(info, "log_failed", failed);
}

void status_add_info(Context *context, Info *info) {
    State state = status_now(context);
    bool scanning = scan_is_running();
    if (lasting_obstacle == STATE_ACTIVE && !tracking_is_settled()) scanning = true;

    redis.InfoAddSection(info, "");
    redis.InfoAddFieldCString(info, "state", STATES[state].name);
    redis.InfoAddFieldCString(info, "reason", STATES[state].reason);
    redis.InfoAddFieldULongLong(info, "policy_saved", swap_is_saved());
    redis.InfoAddFieldULongLong(info, "evictions", eviction_counts.evicted);
    redis.InfoAddFieldULongLong(info, "spared_in_use", eviction_counts.spared);
    redis.InfoAddFieldULongLong(info, "resident_keys", cache.index.items.count);
    redis.InfoAddFieldULongLong(info, "remembered_keys", cache.index.ghosts.count);
    redis.InfoAddFieldULongLong(info, "metadata_bytes", allocated_bytes);
    redis.InfoAddFieldULongLong(info, "metadata_counted", tracking == TRACKING_COUNTED);
    redis.InfoAddFieldULongLong(info, "scanning", scanning);
    redis.InfoAddFieldULongLong(info, "other_modules", server.other_modules);
    add_log_info(info);
}
