#include "reads.h"

#include <stdint.h>
#include <string.h>

/* Commands that return a value or a part of one. harvest/eviction/trace/monitor.py has the same lists.
 * Those that also change it, such as LPOP, are seen as writes. */
static const char FIRST_KEY[] =
    "get getex getdel getrange substr strlen getbit bitcount bitpos bitfield_ro "
    "hget hmget hgetall hgetex hkeys hvals hlen hexists hstrlen hrandfield hscan "
    "lrange lindex llen lpos smembers sismember smismember scard srandmember sscan "
    "zrange zrevrange zrangebyscore zrevrangebyscore zrangebylex zrevrangebylex zscore zmscore "
    "zrank zrevrank zcard zcount zlexcount zrandmember zscan xrange xrevrange xlen "
    "geopos geodist geohash geosearch sort_ro json.get ";
static const char EVERY_KEY[] = "mget touch sinter sunion sdiff pfcount ";

enum { SLOTS = 256, LONGEST = 16 };

static struct Read {
    char name[LONGEST];
    uint8_t length, every_key;
} table[SLOTS];

static struct Read *slot_of(const char *command, size_t length) {
    char lower[LONGEST] = {0};
    uint32_t hash = 0;
    for (size_t i = 0; i < length; i++) {
        lower[i] = command[i] >= 'A' && command[i] <= 'Z' ? command[i] + 'a' - 'A' : command[i];
        hash = 31 * hash + (uint8_t)lower[i];
    }
    for (;; hash++) {
        struct Read *read = &table[hash % SLOTS];
        size_t same = 0;
        while (same < length && read->name[same] == lower[same]) same++;
        if (!read->length || (read->length == length && same == length)) return read;
    }
}

static void add_all(const char *names, int every_key) {
    for (size_t length; (length = strcspn(names, " ")); names += length + 1) {
        struct Read *read = slot_of(names, length);
        *read = (struct Read){.length = length, .every_key = every_key};
        memcpy(read->name, names, length);
    }
}

void reads_init(void) {
    add_all(FIRST_KEY, 0);
    add_all(EVERY_KEY, 1);
}

int keys_read_by(const char *command, size_t length, int arguments) {
    if (arguments == 0 || length > LONGEST) return 0;
    const struct Read *read = slot_of(command, length);
    return read->every_key ? arguments : read->length > 0;
}
