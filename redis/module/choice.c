#include "choice.h"

#include <math.h>

/* The newest key is always met, so that a large and useless one goes at once. */
static void sweep(Cache *cache, Choice *choice) {
    uint32_t resident = cache->index.items.count, count = choice->count, last = resident - count;
    uint32_t first = cache->hand < last ? cache->hand : last;
    for (uint32_t i = 0; i < count; i++)
        choice->candidates[i] = item_at(&cache->index, i + 1 < count ? first + i : resident - 1);
    cache->hand = first == last ? 0 : first + count - 1;
}

/* Evenly spaced from a random start: distinct, and each key as likely as any other. */
static void sample(const Cache *cache, double start, double stride, Choice *choice) {
    uint32_t resident = cache->index.items.count, slot = start * resident;
    uint32_t step = 1 + (uint32_t)(stride * (resident / choice->count));
    for (uint32_t i = 0; i < choice->count; i++, slot += step) {
        if (slot >= resident) slot -= resident;
        choice->candidates[i] = item_at(&cache->index, slot);
    }
}

void item_counters(const Cache *cache, const Item *item, uint32_t counters[COUNTERS]) {
    counters[IDLE] = (uint32_t)cache->clock - item->record.used;
    counters[AGE] = (uint32_t)cache->clock - item->stored;
    counters[HITS] = item->hits;
    counters[FREQUENCY] = item->record.lasting;
    counters[SIZE] = item->size;
}

/* Most counts are small, and a logarithm costs more than the rest of a score. */
static double log_count(uint32_t count) {
    static double known[16384];
    if (count >= sizeof known / sizeof *known) return log1p(count);
    if (known[count] == 0 && count) known[count] = log1p(count);
    return known[count];
}

static void sum_terms(const Cache *cache, const Choice *choice, double *scores) {
    uint32_t counters[MAX_SAMPLES][COUNTERS], count = choice->count;
    double products[MAX_SAMPLES];
    for (uint32_t i = 0; i < count; i++) item_counters(cache, choice->candidates[i], counters[i]);
    const Term *terms = cache->policy.score;
    for (const Term *term = terms; term < terms + cache->policy.terms; term++) {
        for (uint32_t i = 0; i < count; i++) products[i] = term->weight;
        for (int factor = 0; factor < term->factors; factor++) {
            int feature = term->features[factor];
            for (uint32_t i = 0; i < count; i++)
                products[i] *= feature < COUNTERS ? counters[i][feature]
                                                  : log_count(counters[i][feature - COUNTERS]);
        }
        for (uint32_t i = 0; i < count; i++) scores[i] += products[i];
    }
}

static void pick_lowest(const Cache *cache, double draw, Choice *choice) {
    double scores[MAX_SAMPLES] = {0};
    sum_terms(cache, choice, scores);
    uint32_t best = 0;
    for (uint32_t i = 1; i < choice->count; i++) best = scores[i] < scores[best] ? i : best;
    uint8_t tied[MAX_SAMPLES] = {best};
    for (uint32_t i = best + 1; i < choice->count && !cache->policy.sweeps; i++) {
        tied[choice->ties] = i;
        choice->ties += scores[i] == scores[best];
    }
    choice->victim = choice->candidates[tied[(int)(draw * choice->ties)]];
}

void choose_victim(Cache *cache, const double draws[DRAWS], Choice *choice) {
    const Policy *policy = &cache->policy;
    uint32_t resident = cache->index.items.count;
    choice->count = policy->samples < resident ? policy->samples : resident;
    choice->ties = 1;
    if (choice->count == 0) __builtin_unreachable();
    if (policy->sweeps) sweep(cache, choice);
    else sample(cache, draws[0], draws[1], choice);
    for (uint32_t i = 0; i < choice->count; i++)
        if (choice->candidates[i]->model != cache->model)
            cache_update_item(cache, choice->candidates[i]);
    if (!policy->has_model) pick_lowest(cache, draws[2], choice);
    else
        choice->victim = reuse_least_worth(&policy->model, &cache->trends, choice->candidates,
                                           choice->count, cache->clock);
}
