/* The part of the Redis module API that this module uses. No package ships Redis's own header.
 * Valkey answers to the same names. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Context Context;
typedef struct Cursor Cursor;
typedef struct Filter Filter;
typedef struct Info Info;
typedef struct Key Key;
typedef struct Reply Reply;
typedef struct ServerInfo ServerInfo;
typedef struct String String;
typedef uint64_t TimerId;

typedef struct {
    uint64_t id;
    uint64_t version;
} Event;

typedef struct {
    uint64_t version;
    uint64_t flags;
    uint64_t id;
    char address[46];
    uint16_t port;
    uint16_t database;
} ClientInfo;

typedef struct {
    uint64_t version;
    const char *name;
} ModuleChange;

enum { REDIS_OK = 0, REDIS_ERR = 1 };
enum { API_VERSION = 1, EVENT_VERSION = 1 };

/* For SetModuleOptions, RegisterCommandFilter and OpenKey. */
enum { NO_IMPLICIT_SIGNAL = 1 << 1, HANDLES_ASYNC_LOAD = 1 << 2 };
enum { FILTER_NOT_SELF = 1 << 0 };
enum { OPEN_WRITE = 1 << 1, OPEN_NO_TOUCH = 1 << 16 };

/* From KeyType. */
enum { TYPE_NONE = 0, TYPE_STRING = 1, TYPE_LIST = 2, TYPE_STREAM = 7 };

/* From GetContextFlags. */
enum {
    CONTEXT_IN_SCRIPT = 1 << 0,
    CONTEXT_IN_EXEC = 1 << 1,
    CONTEXT_REPLICA = 1 << 3,
    CONTEXT_CLUSTER = 1 << 5,
    CONTEXT_FROM_PRIMARY = 1 << 12,
    CONTEXT_LOADING = (1 << 13) | (1 << 23), /* blocking, or in the background */
};

/* Classes of keyspace notifications. The others are writes, with a class for each data type. */
enum {
    NOTIFY_EXPIRED = 1 << 8,
    NOTIFY_EVICTED = 1 << 9,
    NOTIFY_MISS = 1 << 11,
    NOTIFY_LOADED = 1 << 12,
    NOTIFY_NEW = 1 << 14,
    NOTIFY_OVERWRITTEN = 1 << 15,
    NOTIFY_TYPE_CHANGED = 1 << 16,
};

/* Server events, and some of their subevents. */
enum {
    EVENT_FLUSH = 2,
    EVENT_LOADING = 3,
    EVENT_SHUTDOWN = 5,
    EVENT_CRON = 8,
    EVENT_MODULE = 9,
    EVENT_SWAP_DATABASES = 11,
    EVENT_LOOP = 15,
    EVENT_CONFIG = 16,
};
enum { MODULE_LOADED = 0, LOOP_AFTER_SLEEP = 1, LOADING_ENDED = 3 };

typedef int Command(Context *, String **arguments, int count);
typedef int KeyHook(Context *, int type, const char *event, String *name);
typedef void EventHook(Context *, Event, uint64_t subevent, void *data);
typedef void ScanHook(Context *, String *name, Key *, void *data);
typedef void TimerHook(Context *, void *data);

/* Each line gives a function's result, its name after "RedisModule_", and its parameters. The list
 * is expanded twice: to declare the pointers, and to look them up. */
#define REDIS_API(X)                                                                               \
    X(void *, Alloc, size_t)                                                                       \
    X(int, AvoidReplicaTraffic, void)                                                              \
    X(Reply *, Call, Context *, const char *command, const char *format, ...)                      \
    X(Reply *, CallReplyArrayElement, Reply *, size_t index)                                       \
    X(long long, CallReplyInteger, Reply *)                                                        \
    X(size_t, CallReplyLength, Reply *)                                                            \
    X(const char *, CallReplyStringPtr, Reply *, size_t *length)                                   \
    X(void, CloseKey, Key *)                                                                       \
    X(String *, CommandFilterArgGet, Filter *, int index)                                          \
    X(int, CommandFilterArgReplace, Filter *, int index, String *)                                 \
    X(int, CommandFilterArgsCount, Filter *)                                                       \
    X(int, CreateCommand, Context *, const char *, Command *, const char *flags, int, int, int)    \
    X(String *, CreateString, Context *, const char *, size_t length)                              \
    X(TimerId, CreateTimer, Context *, long long ms, TimerHook *, void *data)                      \
    X(unsigned long long, DbSize, Context *)                                                       \
    X(int, DeleteKey, Key *)                                                                       \
    X(void, Free, void *)                                                                          \
    X(void, FreeCallReply, Reply *)                                                                \
    X(void, FreeServerInfo, Context *, ServerInfo *)                                               \
    X(void, FreeString, Context *, String *)                                                       \
    X(void, FreeThreadSafeContext, Context *)                                                      \
    X(int, GetClientInfoById, ClientInfo *, uint64_t id)                                           \
    X(void *, GetCommand, Context *, const char *name)                                             \
    X(int *, GetCommandKeys, Context *, String **arguments, int count, int *keys)                  \
    X(int, GetContextFlags, Context *)                                                             \
    X(Context *, GetDetachedThreadSafeContext, Context *)                                          \
    X(long long, GetExpire, Key *)                                                                 \
    X(int, GetKeyspaceNotificationFlagsAll, void)                                                  \
    X(int, GetNotifyKeyspaceEvents, void)                                                          \
    X(int, GetSelectedDb, Context *)                                                               \
    X(ServerInfo *, GetServerInfo, Context *, const char *section)                                 \
    X(float, GetUsedMemoryRatio, void)                                                             \
    X(int, InfoAddFieldCString, Info *, const char *name, const char *)                            \
    X(int, InfoAddFieldULongLong, Info *, const char *name, unsigned long long)                    \
    X(int, InfoAddSection, Info *, const char *name)                                               \
    X(int, IsModuleNameBusy, const char *name)                                                     \
    X(int, KeyType, Key *)                                                                         \
    X(void, Log, Context *, const char *level, const char *format, ...)                            \
    X(size_t, MallocSize, void *)                                                                  \
    X(uint64_t, MonotonicMicroseconds, void)                                                       \
    X(int, NotifyKeyspaceEvent, Context *, int type, const char *event, String *key)               \
    X(Key *, OpenKey, Context *, String *name, int mode)                                           \
    X(void *, RegisterCommandFilter, Context *, void (*)(Filter *), int flags)                     \
    X(int, RegisterInfoFunc, Context *, void (*)(Info *, int))                                     \
    X(int, Replicate, Context *, const char *command, const char *format, ...)                     \
    X(int, ReplyWithCallReply, Context *, Reply *)                                                 \
    X(int, ReplyWithError, Context *, const char *)                                                \
    X(int, ReplyWithLongLong, Context *, long long)                                                \
    X(int, ReplyWithSimpleString, Context *, const char *)                                         \
    X(int, ReplyWithStringBuffer, Context *, const char *, size_t length)                          \
    X(int, Scan, Context *, Cursor *, ScanHook *, void *data)                                      \
    X(Cursor *, ScanCursorCreate, void)                                                            \
    X(void, ScanCursorDestroy, Cursor *)                                                           \
    X(void, ScanCursorRestart, Cursor *)                                                           \
    X(int, SelectDb, Context *, int database)                                                      \
    X(const char *, ServerInfoGetFieldC, ServerInfo *, const char *field)                          \
    X(void, SetModuleAttribs, Context *, const char *name, int version, int api_version)           \
    X(void, SetModuleOptions, Context *, int options)                                              \
    X(int, SignalModifiedKey, Context *, String *name)                                             \
    X(int, StopTimer, Context *, TimerId, void **data)                                             \
    X(const char *, StringPtrLen, const String *, size_t *length)                                  \
    X(int, SubscribeToKeyspaceEvents, Context *, int types, KeyHook *)                             \
    X(int, SubscribeToServerEvent, Context *, Event, EventHook *)                                  \
    X(size_t, ValueLength, Key *)

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);

typedef struct {
    REDIS_API(DECLARE)
    uint64_t (*CommandFilterGetClientId)(Filter *); /* NULL before Redis 7.2 */
    bool is_valkey;
} RedisApi;

extern RedisApi redis;

/* Fills in `redis`. Returns false if the server lacks a function, which is then NULL. */
bool bind_redis_api(Context *context);
