/* A policy reaches the server in two ways: in the file on the loadmodule line, which `export`
 * writes, and by HARVEST.POLICY, which `deploy` sends. The later one wins, across restarts too.
 * To know which that is, the file's text is saved along with the policies. If the file reads
 * differently at the next start, it has been exported since. */
#include "swap.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "files.h"
#include "keyspace.h"
#include "saved.h"
#include "server.h"

#define STOCK ""

enum { LONGEST_ERROR = 128 };

static Policies policies;
static bool file_was_bad;
static bool is_saved;

/* Returns NULL, or what is wrong with the text. */
static const char *parse(const char *text, size_t length, Policy *policy) {
    *policy = (Policy){0};
    return length == 0 ? NULL : policy_parse(policy, text, length);
}

static bool is_usable(const char *text) {
    Policy policy;
    return parse(text, strlen(text), &policy) == NULL;
}

static void put_current_in_force(void) {
    Policy policy;
    parse(policies.current, strlen(policies.current), &policy);
    cache_set_policy(&cache, &policy);
}

/* Returns whether anything changed. Setting one policy twice must not lose the one before it. */
static bool make_current(const char *text) {
    if (strcmp(text, policies.current) == 0) return false;
    char *copy = copy_text(text); /* first, since the text may be the previous one */
    free(policies.previous);
    policies.previous = policies.current;
    policies.current = copy;
    return true;
}

static void save(Context *context) {
    const char *error = saved_write(&policies);
    is_saved = error == NULL;
    if (!error) return;
    redis.Log(context, "warning", "A restart will go back to the policy file, since %s cannot be "
              "written: %s.", saved_path(), error);
}

/* ----------------------------------------- At load ---------------------------------------- */

/* Takes up the policies of the last run. Before the first one, Redis evicted by its own. */
static void restore(void) {
    bool found = saved_read(&policies);
    if (found && is_usable(policies.current) && is_usable(policies.previous)) return;
    policies_free(&policies);
    policies.exported = copy_text(STOCK);
    policies.current = copy_text(STOCK);
    policies.previous = copy_text(STOCK);
}

/* Returns the file's text, which the caller frees, or NULL if it is no policy. */
static char *read_exported(Context *context, const char *path) {
    if (!path) return copy_text(STOCK);
    FileText file = {0};
    Policy policy;
    const char *error = read_file(path, MAX_POLICY_BYTES, &file);
    if (!error) error = parse(file.text, file.length, &policy);
    if (!error) return file.text;

    redis.Log(context, "warning", "The policy file cannot be used: %s: %s.", path, error);
    free(file.text);
    return NULL;
}

void swap_init(Context *context, const char *path) {
    saved_init(server_identity(context));
    restore();
    is_saved = true;

    char *exported = read_exported(context, path);
    file_was_bad = exported == NULL;
    if (exported && strcmp(exported, policies.exported) != 0) {
        free(policies.exported);
        policies.exported = copy_text(exported);
        make_current(exported);
        save(context);
    }
    if (strcmp(policies.current, exported ? exported : STOCK) != 0)
        redis.Log(context, "notice", "Keeping the policy of the last run, from %s.", saved_path());
    free(exported);
    put_current_in_force();
}

void swap_free(void) {
    policies_free(&policies);
}

bool swap_has_policy(void) {
    return cache.policy.samples > 0;
}

bool swap_file_was_bad(void) {
    return file_was_bad;
}

bool swap_is_saved(void) {
    return is_saved;
}

/* ------------------------------------- HARVEST.POLICY ------------------------------------- */

static int reply_with_error(Context *context, const char *cause) {
    char message[LONGEST_ERROR];
    snprintf(message, sizeof message, "ERR %s", cause);
    return redis.ReplyWithError(context, message);
}

static int set_policy(Context *context, const char *text, size_t length) {
    Policy policy;
    const char *error = parse(text, length, &policy);
    if (error) return reply_with_error(context, error);

    if (make_current(text)) put_current_in_force();
    file_was_bad = false;
    save(context);
    redis.Log(context, "notice", "The eviction policy was set by a client.");
    return redis.ReplyWithSimpleString(context, "OK");
}

static int roll_back(Context *context) {
    if (strcmp(policies.previous, policies.current) == 0)
        return reply_with_error(context, "there is no earlier policy");
    return set_policy(context, policies.previous, strlen(policies.previous));
}

int policy_command(Context *context, String **arguments, int count) {
    const char *action = count > 1 ? redis.StringPtrLen(arguments[1], NULL) : "";
    if (count == 2 && strcasecmp(action, "get") == 0)
        return redis.ReplyWithStringBuffer(context, policies.current, strlen(policies.current));

    if (count == 2 && strcasecmp(action, "rollback") == 0) return roll_back(context);

    if (count == 3 && strcasecmp(action, "set") == 0) {
        size_t length;
        const char *text = redis.StringPtrLen(arguments[2], &length);
        return set_policy(context, text, length);
    }
    return reply_with_error(context, "expected GET, SET json or ROLLBACK");
}
