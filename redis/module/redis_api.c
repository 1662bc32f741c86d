/* Looks up the functions of the module API by name. */
#include "redis_api.h"

typedef int LookUp(const char *name, void *function);

RedisApi redis;

bool bind_redis_api(Context *context) {
    /* Redis puts its look-up function at the start of the context that it loads a module with. */
    LookUp *look_up = *(LookUp **)context;

    bool found_all = true;
#define BIND(result, name, ...)                                                                    \
    if (look_up("RedisModule_" #name, &redis.name) != REDIS_OK) found_all = false;
    REDIS_API(BIND)

    look_up("RedisModule_CommandFilterGetClientId", &redis.CommandFilterGetClientId);
    void *unused;
    redis.is_valkey = look_up("ValkeyModule_Alloc", &unused) == REDIS_OK;
    return found_all;
}
