#include "swap.h"

#include <stdio.h>
#include <strings.h>

#include "keyspace.h"

/* NULL until there has been one. */
static char *current, *previous;

const char *swap_policy(const char *text, size_t length) {
    Policy policy = {0};
    const char *error = length ? policy_parse(&policy, text, length) : NULL;
    if (error) return error;
    char *copy = memcpy(allocate(length + 1), text, length);
    copy[length] = '\0';
    /* Deploying the same policy twice must not lose the one to go back to. */
    if (current && strcmp(current, copy) == 0) {
        release(copy);
        return NULL;
    }
    release(previous);
    previous = current;
    current = copy;
    cache_set_policy(&cache, &policy);
    return NULL;
}

bool swap_has_policy(void) { return cache.policy.samples > 0; }

void swap_free(void) {
    release(current);
    release(previous);
    current = previous = NULL;
}

int policy_command(Context *context, String **arguments, int count) {
    const char *action = count > 1 ? redis.StringPtrLen(arguments[1], NULL) : "", *error;
    if (count == 2 && strcasecmp(action, "get") == 0)
        return redis.ReplyWithStringBuffer(context, current, strlen(current));
    if (count == 2 && strcasecmp(action, "rollback") == 0) {
        error = previous ? swap_policy(previous, strlen(previous)) : "there is no earlier policy";
    } else if (count == 3 && strcasecmp(action, "set") == 0) {
        size_t length;
        const char *text = redis.StringPtrLen(arguments[2], &length);
        error = swap_policy(text, length);
    } else {
        error = "expected GET, SET json or ROLLBACK";
    }
    if (!error) {
        redis.Log(context, "notice", "The eviction policy was set by a client");
        return redis.ReplyWithSimpleString(context, "OK");
    }
    char message[128];
    snprintf(message, sizeof message, "ERR %s", error);
    return redis.ReplyWithError(context, message);
}
