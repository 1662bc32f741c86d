/* The policy in force and the one before it. Without a policy, Redis's own evicts. */
#pragma once

#include "redis_api.h"

/* Returns NULL, or why the text was refused and nothing changed. Empty text means no policy. */
const char *swap_policy(const char *text, size_t length);
bool swap_has_policy(void);
void swap_free(void);
/* HARVEST.POLICY GET | SET json | ROLLBACK */
Command policy_command;
