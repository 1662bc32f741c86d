/* Remembers a client's database while MOVE or COPY runs, and selects it again afterwards. */
#include "valkey.h"

#include <string.h>
#include <strings.h>

#define OWN_COPY "harvest.copy"

enum { NO_DATABASE = -1, ARGUMENTS_WITH_DB = 5 };

static int clients_database = NO_DATABASE;

void valkey_before_command(Filter *filter) {
    if (redis.CommandFilterArgsCount(filter) < ARGUMENTS_WITH_DB) return;
    size_t length;
    const char *command = redis.StringPtrLen(redis.CommandFilterArgGet(filter, 0), &length);
    if (length != strlen("copy") || strcasecmp(command, "copy") != 0) return;
    redis.CommandFilterArgReplace(filter, 0, redis.CreateString(NULL, OWN_COPY, strlen(OWN_COPY)));
}

void valkey_after_key_event(Context *context, const char *event) {
    if (event[0] != 'm' && event[0] != 'c') return; /* nearly every event, without a call */
    if (strcmp(event, "move_from") == 0) {
        clients_database = redis.GetSelectedDb(context);
        return;
    }
    bool is_last = strcmp(event, "move_to") == 0 || strcmp(event, "copy_to") == 0;
    if (is_last && clients_database != NO_DATABASE) {
        redis.SelectDb(context, clients_database);
        clients_database = NO_DATABASE;
    }
}

int copy_command(Context *context, String **arguments, int count) {
    /* ! replicates the call, E returns errors as replies, and v passes an array of arguments.
     * C checks the caller's permissions. A replica's primary has no user, and needs none. */
    bool from_primary = redis.GetContextFlags(context) & CONTEXT_FROM_PRIMARY;
    const char *format = from_primary ? "!Ev" : "!ECv";

    clients_database = redis.GetSelectedDb(context);
    Reply *reply = redis.Call(context, "COPY", format, arguments + 1, (size_t)count - 1);
    clients_database = NO_DATABASE;
    if (!reply) return redis.ReplyWithError(context, "ERR COPY could not be run");
    redis.ReplyWithCallReply(context, reply);
    redis.FreeCallReply(reply);
    return REDIS_OK;
}
