#include "server.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct Server server;

/* These two come with Redis 8 and Valkey 9. A running script is announced, and vector sets call
 * no commands. */
static bool is_built_in(const char *name, size_t length) {
    return (length == 9 && memcmp(name, "vectorset", 9) == 0) ||
           (length == 3 && memcmp(name, "lua", 3) == 0);
}

static int count_other_modules(Context *context) {
    Reply *modules = redis.Call(context, "MODULE", "c", "LIST");
    if (!modules) return 1; /* the command was renamed, so assume the worst */
    int count = 0;
    for (size_t i = 0; i < redis.CallReplyLength(modules); i++) {
        Reply *module = redis.CallReplyArrayElement(modules, i);
        Reply *field = module ? redis.CallReplyArrayElement(module, 1) : NULL;
        size_t length = 0;
        const char *name = field ? redis.CallReplyStringPtr(field, &length) : NULL;
        count += !name || !is_built_in(name, length);
    }
    redis.FreeCallReply(modules);
    return count;
}

/* With no arguments DEL does not run, and the error tells whether it exists. */
static bool has_del(Context *context) {
    Reply *reply = redis.Call(context, "DEL", "");
    if (reply) redis.FreeCallReply(reply);
    return reply || errno != ENOENT;
}

const char *server_inspect(Context *context) {
    if (redis.GetContextFlags(context) & IN_CLUSTER)
        return "cluster mode is not supported, since slots move without the module being told";
    if (redis.SelectDb(context, UINT16_MAX + 1) == OK)
        return "the module tells 65536 databases apart. Lower `databases`";
    if (!has_del(context))
        return "DEL is renamed, so evictions would reach neither replicas nor the append-only "
               "file. Restrict it with an ACL instead";
    server_read_memory_settings(context);
    if (server.maxmemory && !server.evicts_any_key)
        return "the module may evict any key, and this maxmemory-policy promises to keep some. "
               "If all the data is a cache, set `maxmemory-policy allkeys-lfu`";
    server.other_modules = count_other_modules(context);
    return NULL;
}

/* From INFO, since CONFIG is often renamed. */
void server_read_memory_settings(Context *context) {
    ServerInfo *info = redis.GetServerInfo(context, "memory");
    const char *limit = redis.ServerInfoGetFieldC(info, "maxmemory");
    const char *policy = redis.ServerInfoGetFieldC(info, "maxmemory_policy");
    server.maxmemory = limit ? strtoull(limit, NULL, 10) : 0;
    server.evicts_any_key = policy && strncmp(policy, "allkeys-", 8) == 0;
    redis.FreeServerInfo(context, info);
}

void server_module_changed(const char *name, bool loaded) {
    if (!is_built_in(name, strlen(name))) server.other_modules += loaded ? 1 : -1;
}

const char *server_forbids_eviction(Context *context) {
    int flags = redis.GetContextFlags(context);
    if (flags & IS_REPLICA) return "replica";
    if (flags & IS_LOADING) return "loading";
    if (!server.maxmemory) return "no_maxmemory";
    if (!server.evicts_any_key) return "not_allkeys";
    return redis.AvoidReplicaTraffic() ? "paused" : NULL;
}

bool server_between_commands(Context *context) {
    return !server.other_modules &&
           !(redis.GetContextFlags(context) & (IN_LUA | IN_EXEC | IS_LOADING));
}
