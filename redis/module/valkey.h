/* A way around a fault in Valkey 8.1 to 9.1.
 *
 * To tell a module of an event, Valkey selects the event's database on the client that caused it,
 * and leaves it so. Once any module listens, MOVE and COPY ... DB would therefore send that
 * client's next commands, and their own copies for replicas, to the wrong database. These
 * functions put the client back. */
#pragma once

#include "redis_api.h"

/* Turns COPY ... DB into HARVEST.COPY. */
void valkey_before_command(Filter *filter);

/* Selects the client's own database again after the last event of a MOVE or a COPY. */
void valkey_after_key_event(Context *context, const char *event);

/* HARVEST.COPY, which notes the client's database and runs COPY. No event names that database. */
Command copy_command;
