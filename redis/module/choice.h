/* Picks candidates among the resident keys, scores them and names the victim. */
#pragma once

#include "cache.h"

enum { DRAWS = 3 };

/* Valid until the cache next changes. The victim's propensity among them is 1 / ties. */
typedef struct {
    Item *victim, *candidates[MAX_SAMPLES];
    uint32_t count, ties;
} Choice;

/* The cache must not be empty. The draws are uniform on [0, 1). */
void choose_victim(Cache *cache, const double draws[DRAWS], Choice *choice);
/* Of an item that has no curve. */
void item_counters(const Cache *cache, const Item *item, uint32_t counters[COUNTERS]);
