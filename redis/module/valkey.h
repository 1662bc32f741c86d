/* Valkey 8.1 to 9.1 selects an event's database on the client that caused it, and leaves it so.
 * Once any module listens to events, MOVE and COPY ... DB would send that client's next commands,
 * and their own copies for replicas, to the wrong database. These put the client back. */
#pragma once

#include "redis_api.h"

void valkey_before_command(Filter *filter);
void valkey_after_key_event(Context *context, const char *event);
/* HARVEST.COPY, which the filter runs in place of COPY, since no event names COPY's database. */
Command copy_command;
