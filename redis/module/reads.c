/* A small hash table of command names, which is consulted before every command. */
#include "reads.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Commands that return a value or a part of one. Those that also change it, such as LPOP, are seen
 * as writes. The reader of MONITOR traces has the same lists. Each name ends with a space. */
static const char READS_ONE[] =
    "get getex getdel getrange substr strlen getbit bitcount bitpos bitfield_ro "
    "hget hmget hgetall hgetex hkeys hvals hlen hexists hstrlen hrandfield hscan "
    "lrange lindex llen lpos smembers sismember smismember scard srandmember sscan "
    "zrange zrevrange zrangebyscore zrevrangebyscore zrangebylex zrevrangebylex zscore zmscore "
    "zrank zrevrank zcard zcount zlexcount zrandmember zscan xrange xrevrange xlen "
    "geopos geodist geohash geosearch sort_ro json.get ";
static const char READS_ALL[] = "mget touch sinter sunion sdiff pfcount ";
/* The commonest of the commands that change every key that they find. Listing them saves time. */
static const char ALWAYS_ANNOUNCED[] =
    "setex psetex mset append incr incrby decr decrby hset hmset hincrby "
    "lpush rpush lpop rpop xadd zincrby del unlink ";

enum { SLOTS = 256, LONGEST_NAME = 16 };

/* An empty slot has the length 0 and the kind COMMAND_OTHER. */
typedef struct {
    char name[LONGEST_NAME];
    uint8_t length;
    uint8_t kind;
} Slot;

static Slot table[SLOTS];

/* Unlike tolower(), this does not depend on the locale. */
static char lower_case(char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

/* Names are so short that a loop is quicker than a call of memcmp(). */
static bool holds(const Slot *slot, const char *name, size_t length) {
    if (slot->length != length) return false;
    for (size_t i = 0; i < length; i++) {
        if (slot->name[i] != lower_case(name[i])) return false;
    }
    return true;
}

/* Returns the name's slot, or the empty one where it would go. */
static Slot *find_slot(const char *name, size_t length) {
    uint32_t hash = 0;
    for (size_t i = 0; i < length; i++) hash = 31 * hash + (uint8_t)lower_case(name[i]);
    while (true) {
        Slot *slot = &table[hash % SLOTS];
        if (slot->length == 0 || holds(slot, name, length)) return slot;
        hash++;
    }
}

static void add_commands(const char *names, CommandKind kind) {
    while (*names) {
        size_t length = strcspn(names, " ");
        Slot *slot = find_slot(names, length);
        memcpy(slot->name, names, length);
        slot->length = length;
        slot->kind = kind;
        names += length + 1;
    }
}

void reads_init(void) {
    add_commands(READS_ONE, COMMAND_READS_ONE);
    add_commands(READS_ALL, COMMAND_READS_ALL);
    add_commands(ALWAYS_ANNOUNCED, COMMAND_ANNOUNCED);
    add_commands("set ", COMMAND_SET);
}

CommandKind command_kind(const char *name, size_t length) {
    if (length > LONGEST_NAME) return COMMAND_OTHER;
    return find_slot(name, length)->kind;
}
