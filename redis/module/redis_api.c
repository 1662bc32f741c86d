#include "redis_api.h"

struct RedisApi redis;

/* Redis puts its look-up function at the start of the context that it loads a module with. */
bool bind_redis_api(Context *context) {
    int (*look_up)(const char *, void *) = *(int (**)(const char *, void *))context;
    bool found = true;
#define BIND(result, name, ...) found &= look_up("RedisModule_" #name, &redis.name) == OK;
    REDIS_API(BIND)
    look_up("RedisModule_CommandFilterGetClientId", &redis.CommandFilterGetClientId);
    void *unused;
    redis.is_valkey = look_up("ValkeyModule_Alloc", &unused) == OK;
    return found;
}
