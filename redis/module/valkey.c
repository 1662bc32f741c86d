#include "valkey.h"

#include <string.h>
#include <strings.h>

enum { NOWHERE = -1, ARGUMENTS_WITH_DB = 5 };

static int home = NOWHERE;

void valkey_before_command(Filter *filter) {
    if (redis.CommandFilterArgsCount(filter) < ARGUMENTS_WITH_DB) return;
    size_t length;
    const char *command = redis.StringPtrLen(redis.CommandFilterArgGet(filter, 0), &length);
    if (length == 4 && strcasecmp(command, "copy") == 0)
        redis.CommandFilterArgReplace(filter, 0, redis.CreateString(NULL, "harvest.copy", 12));
}

void valkey_after_key_event(Context *context, const char *event) {
    if (event[0] != 'm' && event[0] != 'c') return;
    if (strcmp(event, "move_from") == 0) {
        home = redis.GetSelectedDb(context);
    } else if (home != NOWHERE && (strcmp(event, "move_to") == 0 || strcmp(event, "copy_to") == 0)) {
        redis.SelectDb(context, home);
        home = NOWHERE;
    }
}

int copy_command(Context *context, String **arguments, int count) {
    /* C checks the caller's permissions. A replica's primary has no user, and needs none. */
    const char *format = redis.GetContextFlags(context) & FROM_PRIMARY ? "!Ev" : "!ECv";
    home = redis.GetSelectedDb(context);
    Reply *reply = redis.Call(context, "COPY", format, arguments + 1, (size_t)count - 1);
    home = NOWHERE;
    if (!reply) return redis.ReplyWithError(context, "ERR COPY could not be run");
    redis.ReplyWithCallReply(context, reply);
    redis.FreeCallReply(reply);
    return OK;
}
