/* Whether the module may evict and why not, as told to the other parts, to INFO and to Redis's
 * log. */
#pragma once

#include "redis_api.h"

typedef enum {
    STATE_ACTIVE,
    /* These hold until the module is loaded again. */
    STATE_BAD_ARGUMENTS,
    STATE_NO_RANDOMNESS,
    STATE_CLUSTER,
    STATE_TOO_MANY_DATABASES,
    STATE_DEL_RENAMED,
    /* These come and go. */
    STATE_BAD_POLICY,
    STATE_NO_POLICY,
    STATE_REPLICA,
    STATE_LOADING,
    STATE_NO_MAXMEMORY,
    STATE_NOT_ALLKEYS,
    STATE_PAUSED,
    STATE_OUT_OF_STEP,
} State;

/* `obstacle` is one of the lasting states, or STATE_ACTIVE if there is none. */
void status_init(State obstacle);

State status_now(Context *context);

/* Writes a line to Redis's log if the state, or the state of the module's log, has changed. */
void status_announce(Context *context);

/* Adds the module's section to INFO. */
void status_add_info(Context *context, Info *info);
