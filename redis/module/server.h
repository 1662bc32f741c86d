/* What the server's settings and state allow the module to do. */
#pragma once

#include "redis_api.h"

extern struct Server {
    uint64_t maxmemory;
    bool evicts_any_key; /* maxmemory-policy is allkeys-something */
    int other_modules;   /* that may run commands while they hold a key open */
} server;

/* Reads the settings. Returns NULL, or why the module cannot be safe here. */
const char *server_inspect(Context *context);
void server_read_memory_settings(Context *context);
void server_module_changed(const char *name, bool loaded);
/* NULL if keys may be evicted, or one word that says why not. */
const char *server_forbids_eviction(Context *context);
/* Whether the command that is about to run came from a client, with none under way around it. */
bool server_between_commands(Context *context);
