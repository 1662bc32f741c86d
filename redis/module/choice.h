/* Picks candidates among the resident keys, scores them and names the victim. */
#pragma once

#include "cache.h"

/* The random numbers for one choice, each uniform on [0, 1). They come from the caller, so that a
 * test vector can give the same ones to every interpreter. */
typedef struct {
    double start;
    double stride;
    double tie;
} Draws;

/* Valid until the cache next changes. */
typedef struct {
    Item *victim;
    Item *candidates[MAX_SAMPLES];
    uint32_t count;
    uint32_t ties; /* the victim's propensity among the candidates is 1 / ties */
} Choice;

/* Does all that the policy says. The cache must not be empty, here and below. */
void choose_victim(Cache *cache, const Draws *draws, Choice *choice);

/* The two steps of that: taking up to `wanted` candidates at random, and picking among them. */
void choice_sample(const Cache *cache, uint32_t wanted, const Draws *draws, Choice *choice);
void choice_pick(Cache *cache, const Draws *draws, Choice *choice);

/* The features of an item that has no curve. */
void item_counters(const Cache *cache, const Item *item, uint32_t counters[COUNTERS]);
