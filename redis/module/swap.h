/* The policy in force and the one before it. Without a policy, Redis's own evicts. */
#pragma once

#include "redis_api.h"

/* Puts the first policy in force. `path` is the loadmodule line's policy file, or NULL. */
void swap_init(Context *context, const char *path);
void swap_free(void);

bool swap_has_policy(void);

/* Whether the policy file could not be used, and no policy has been set since. */
bool swap_file_was_bad(void);

/* Whether a restart would keep the policy in force and the rollback. */
bool swap_is_saved(void);

/* HARVEST.POLICY GET | SET json | ROLLBACK */
Command policy_command;
