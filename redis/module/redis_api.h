/* The part of the Redis module API that this module uses. No package ships Redis's own header. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Context Context;
typedef struct Filter Filter;
typedef struct Info Info;
typedef struct Key Key;
typedef struct Reply Reply;
typedef struct String String;
typedef struct {
    uint64_t id, version;
} Event;

enum { OK = 0, FAILED = 1, API_VERSION = 1 };
enum { OPEN_READ = 1 << 0, OPEN_WRITE = 1 << 1, OPEN_NO_TOUCH = 1 << 16 };
enum { TYPE_STRING = 1 };
enum { IN_LUA = 1 << 0, IN_EXEC = 1 << 1, IS_REPLICA = 1 << 3, IS_LOADING = 1 << 13 };
enum { ON_GENERIC = 1 << 2, ON_STRING = 1 << 3 };
enum { ON_EXPIRED = 1 << 8, ON_EVICTED = 1 << 9, ON_LOADED = 1 << 12 };
enum { FILTER_NOT_SELF = 1 << 0 };
enum { EVENT_FLUSH = 2, EVENT_SHUTDOWN = 5, EVENT_CRON = 8 };

#define REDIS_API(X)                                                                               \
    X(int, AvoidReplicaTraffic, void)                                                              \
    X(Reply *, Call, Context *, const char *command, const char *format, ...)                      \
    X(Reply *, CallReplyArrayElement, Reply *, size_t index)                                       \
    X(const char *, CallReplyStringPtr, Reply *, size_t *length)                                   \
    X(void, CloseKey, Key *)                                                                       \
    X(String *, CommandFilterArgGet, Filter *, int index)                                          \
    X(int, CommandFilterArgsCount, Filter *)                                                       \
    X(int, CreateCommand, Context *, const char *name, int (*)(Context *, String **, int),         \
      const char *flags, int first_key, int last_key, int key_step)                                \
    X(String *, CreateString, Context *, const char *, size_t length)                              \
    X(int, DeleteKey, Key *)                                                                       \
    X(void, FreeCallReply, Reply *)                                                                \
    X(void, FreeString, Context *, String *)                                                       \
    X(int, GetContextFlags, Context *)                                                             \
    X(Context *, GetDetachedThreadSafeContext, Context *)                                          \
    X(float, GetUsedMemoryRatio, void)                                                             \
    X(int, InfoAddFieldULongLong, Info *, const char *name, unsigned long long)                    \
    X(int, InfoAddSection, Info *, const char *name)                                               \
    X(int, KeyType, Key *)                                                                         \
    X(void, Log, Context *, const char *level, const char *format, ...)                            \
    X(int, NotifyKeyspaceEvent, Context *, int type, const char *event, String *key)               \
    X(Key *, OpenKey, Context *, String *name, int mode)                                           \
    X(void *, RegisterCommandFilter, Context *, void (*)(Filter *), int flags)                     \
    X(int, RegisterInfoFunc, Context *, void (*)(Info *, int))                                     \
    X(int, Replicate, Context *, const char *command, const char *format, ...)                     \
    X(int, ReplyWithLongLong, Context *, long long)                                                \
    X(void, SetModuleAttribs, Context *, const char *name, int version, int api_version)           \
    X(const char *, StringPtrLen, const String *, size_t *length)                                  \
    X(int, SubscribeToKeyspaceEvents, Context *, int types,                                        \
      int (*)(Context *, int, const char *, String *))                                             \
    X(int, SubscribeToServerEvent, Context *, Event, void (*)(Context *, Event, uint64_t, void *)) \
    X(size_t, ValueLength, Key *)

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
static struct {
    REDIS_API(DECLARE)
} redis;

/* Redis puts its look-up function at the start of the context that it loads a module with. */
static inline bool bind_redis_api(Context *context) {
    int (*look_up)(const char *, void *) = *(int (**)(const char *, void *))context;
    bool found = true;
#define BIND(result, name, ...) found &= look_up("RedisModule_" #name, &redis.name) == OK;
    REDIS_API(BIND)
    return found;
}
