/* The policy chooses first, and nearly always has its way. If its victim is in constant use, it
 * chooses again among those of its candidates that are not. If all of them are, it gets a full
 * random sample instead. Only if every key of that sample is in constant use too, so that nothing
 * else is likely to be left, does the least used of them go, much as it would under LRU. */
#include "victim.h"

#include "in_use.h"

static uint64_t random_state;

void victim_seed(uint64_t seed) {
    random_state = seed;
}

/* A number from [0, 1), by SplitMix64 of "Fast Splittable Pseudorandom Number Generators". */
static double draw(void) {
    random_state += 0x9e3779b97f4a7c15;
    uint64_t bits = random_state;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    bits ^= bits >> 31;
    return (double)(bits >> 11) * 0x1p-53; /* a double holds 53 bits */
}

static Draws new_draws(void) {
    Draws draws;
    draws.start = draw();
    draws.stride = draw();
    draws.tie = draw();
    return draws;
}

/* Drops the candidates that are in constant use, unless all are. Returns whether any was not. */
static bool drop_candidates_in_use(Choice *choice) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < choice->count; i++) {
        Item *candidate = choice->candidates[i];
        if (in_use_margin(candidate) > 0) continue;
        choice->candidates[kept] = candidate;
        kept++;
    }
    if (kept == 0) return false;
    choice->count = kept;
    return true;
}

static bool is_less_used(const Cache *cache, const Item *item, const Item *other) {
    int lead = in_use_margin(item) - in_use_margin(other);
    if (lead != 0) return lead < 0;
    return cache_idle_time(cache, item) > cache_idle_time(cache, other);
}

static Item *least_used(const Cache *cache, const Choice *choice) {
    Item *least = choice->candidates[0];
    for (uint32_t i = 1; i < choice->count; i++) {
        if (is_less_used(cache, choice->candidates[i], least)) least = choice->candidates[i];
    }
    return least;
}

static void overrule(Cache *cache, Choice *choice) {
    Draws draws = new_draws();
    bool any_left = drop_candidates_in_use(choice);
    if (!any_left) {
        choice_sample(cache, MAX_SAMPLES, &draws, choice);
        any_left = drop_candidates_in_use(choice);
    }
    if (any_left) {
        choice_pick(cache, &draws, choice);
    } else {
        choice->victim = least_used(cache, choice);
    }
}

bool victim_choose(Cache *cache, Choice *choice) {
    Draws draws = new_draws();
    choose_victim(cache, &draws, choice);
    if (in_use_margin(choice->victim) <= 0) return true;
    overrule(cache, choice);
    return false;
}
