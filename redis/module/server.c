/* Asks the server about itself. Settings are read from INFO, since CONFIG is often renamed. */
#include "server.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "siphash.h"

/* A row of MODULE LIST is "name", the name, "ver", and so on. */
enum { MODULE_NAME_FIELD = 1 };

Server server;

static bool is_named(const char *name, size_t length, const char *wanted) {
    return length == strlen(wanted) && memcmp(name, wanted, length) == 0;
}

/* The first two come with Redis 8 and Valkey 9. A running script is announced, and vector sets
 * call no commands. A spare copy of this module does nothing at all. */
static bool is_harmless_module(const char *name, size_t length) {
    size_t prefix = strlen(SPARE_COPY_PREFIX);
    if (length > prefix && is_named(name, prefix, SPARE_COPY_PREFIX)) return true;
    return is_named(name, length, "vectorset") || is_named(name, length, "lua");
}

static bool lists_harmless_module(Reply *row) {
    Reply *field = row ? redis.CallReplyArrayElement(row, MODULE_NAME_FIELD) : NULL;
    if (!field) return false;
    size_t length = 0;
    const char *name = redis.CallReplyStringPtr(field, &length);
    return name && is_harmless_module(name, length);
}

static int count_other_modules(Context *context) {
    Reply *rows = redis.Call(context, "MODULE", "c", "LIST");
    if (!rows) return 1; /* the command is renamed, so assume the worst */
    int count = 0;
    for (size_t i = 0; i < redis.CallReplyLength(rows); i++) {
        if (!lists_harmless_module(redis.CallReplyArrayElement(rows, i))) count++;
    }
    redis.FreeCallReply(rows);
    return count;
}

void server_init(Context *context) {
    server_read_memory_settings(context);
    server.other_modules = count_other_modules(context);
}

void server_read_memory_settings(Context *context) {
    ServerInfo *info = redis.GetServerInfo(context, "memory");
    const char *limit = redis.ServerInfoGetFieldC(info, "maxmemory");
    const char *policy = redis.ServerInfoGetFieldC(info, "maxmemory_policy");
    server.maxmemory = limit ? strtoull(limit, NULL, 10) : 0;
    server.evicts_any_key = policy && strncmp(policy, "allkeys-", strlen("allkeys-")) == 0;
    redis.FreeServerInfo(context, info);
}

void server_module_changed(const char *name, bool loaded) {
    if (is_harmless_module(name, strlen(name))) return;
    server.other_modules += loaded ? 1 : -1;
}

/* With no arguments DEL does not run, and the error tells whether it exists. */
bool server_has_del(Context *context) {
    Reply *reply = redis.Call(context, "DEL", "");
    if (!reply) return errno != ENOENT;
    redis.FreeCallReply(reply);
    return true;
}

/* A hash of the config file's path or, for a server that has none, of the port. */
uint32_t server_identity(Context *context) {
    static const uint64_t NO_SECRET[2];
    ServerInfo *info = redis.GetServerInfo(context, "server");
    const char *text = redis.ServerInfoGetFieldC(info, "config_file");
    if (!text || !*text) text = redis.ServerInfoGetFieldC(info, "tcp_port");
    uint32_t identity = text ? siphash(NO_SECRET, text, strlen(text)) : 0;
    redis.FreeServerInfo(context, info);
    return identity;
}

bool server_is_between_commands(Context *context) {
    if (server.other_modules) return false;
    int busy = CONTEXT_IN_SCRIPT | CONTEXT_IN_EXEC | CONTEXT_LOADING;
    return !(redis.GetContextFlags(context) & busy);
}
