/* What the module knows of the server's settings and state. */
#pragma once

#include "redis_api.h"

/* A second copy of the module is loaded under this name and a number. */
#define SPARE_COPY_PREFIX "harvest-spare-"

typedef struct {
    uint64_t maxmemory;
    bool evicts_any_key; /* maxmemory-policy is allkeys-something */
    bool loading;        /* a snapshot or the append-only file */
    int other_modules;   /* that may run commands while they hold a key open */
} Server;

extern Server server;

/* Reads all of the above. */
void server_init(Context *context);

/* Call when the configuration has changed, and when a module has come or gone. */
void server_read_memory_settings(Context *context);
void server_module_changed(const char *name, bool loaded);

/* Whether DEL goes by its own name. */
bool server_has_del(Context *context);

/* A number that tells this server from others in its folder, and is the same after a restart. */
uint32_t server_identity(Context *context);

/* Whether the command that is about to run came from a client, with none under way around it. */
bool server_is_between_commands(Context *context);
