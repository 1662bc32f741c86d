/* Tells which keys are in constant use. These are not evicted, whatever the policy says. */
#pragma once

#include "cache.h"

/* Roughly the bytes that a key takes beside its value. */
enum { KEY_OVERHEAD = 128 };

typedef enum {
    USE_PLAIN, /* a read, a SET over the old value, or any other command that names the key */
    USE_EDIT,  /* a change to a part of the value, such as HSET or INCR */
    USE_QUEUE, /* an edit of a list or a stream */
} Use;

/* Moves time on, by bytes that clients have added to the cache, or taken from it if negative. */
void in_use_count_growth(const Cache *cache, int64_t bytes);

/* Call when a key becomes resident, once it has its name, and before it stops being so. */
void in_use_arrive(Item *item);
void in_use_depart(const Item *item);

/* Gives a key credit for one use. */
void in_use_count(Item *item, Use use);

/* How far above the bar a key's credit is. The key is in constant use if this is positive. */
int in_use_margin(const Item *item);
