/* Scoring every key for each eviction would be far too slow. So, like Redis's own policies, a
 * policy scores a few candidates and evicts the lowest. They are a random sample, or the next keys
 * under a hand that sweeps round the items. A sweep reads memory in order, and so is cheaper. */
#include "choice.h"

#include <math.h>

enum { KNOWN_LOGARITHMS = 16384 };

/* ---------------------------------------- Candidates -------------------------------------- */

static uint32_t candidate_count(const Cache *cache, uint32_t wanted) {
    uint32_t resident = cache->index.items.count;
    return wanted < resident ? wanted : resident;
}

/* The last candidate is always the newest key, so that a large and useless one goes at once. */
static void sweep(Cache *cache, Choice *choice) {
    uint32_t resident = cache->index.items.count;
    uint32_t count = candidate_count(cache, cache->policy.samples);
    uint32_t furthest = resident - count;
    uint32_t first = cache->hand < furthest ? cache->hand : furthest;

    for (uint32_t i = 0; i + 1 < count; i++)
        choice->candidates[i] = item_at(&cache->index, first + i);
    choice->candidates[count - 1] = item_at(&cache->index, resident - 1);
    choice->count = count;
    cache->hand = first == furthest ? 0 : first + count - 1;
}

/* Evenly spaced from a random start: distinct, and each key as likely as any other. */
void choice_sample(const Cache *cache, uint32_t wanted, const Draws *draws, Choice *choice) {
    uint32_t resident = cache->index.items.count;
    uint32_t count = candidate_count(cache, wanted);
    uint32_t slot = draws->start * resident;
    uint32_t step = 1 + (uint32_t)(draws->stride * (resident / count));

    for (uint32_t i = 0; i < count; i++) {
        if (slot >= resident) slot -= resident;
        choice->candidates[i] = item_at(&cache->index, slot);
        slot += step;
    }
    choice->count = count;
}

/* ------------------------------------------ Scores ---------------------------------------- */

void item_counters(const Cache *cache, const Item *item, uint32_t counters[COUNTERS]) {
    counters[IDLE] = cache_idle_time(cache, item);
    counters[AGE] = (uint32_t)cache->clock - item->stored;
    counters[HITS] = item->hits;
    counters[FREQUENCY] = item->record.lasting;
    counters[SIZE] = item->size;
}

/* log(1 + count). Most counts are small, and a logarithm costs more than the rest of a score. */
static double log_count(uint32_t count) {
    static double known[KNOWN_LOGARITHMS];
    if (count >= KNOWN_LOGARITHMS) return log1p(count);
    if (known[count] == 0 && count > 0) known[count] = log1p(count);
    return known[count];
}

static double feature_value(const uint32_t counters[COUNTERS], int feature) {
    if (feature < COUNTERS) return counters[feature];
    return log_count(counters[feature - COUNTERS]);
}

/* Adds each term of the policy to the scores. The inner loops go over the candidates, so that
 * they run on vectors. */
static void sum_terms(const Cache *cache, const Choice *choice, double *scores) {
    uint32_t count = choice->count;
    uint32_t counters[MAX_SAMPLES][COUNTERS];
    for (uint32_t i = 0; i < count; i++) item_counters(cache, choice->candidates[i], counters[i]);

    for (int number = 0; number < cache->policy.terms; number++) {
        const Term *term = &cache->policy.score[number];
        double products[MAX_SAMPLES];
        for (uint32_t i = 0; i < count; i++) products[i] = term->weight;
        for (int factor = 0; factor < term->factors; factor++) {
            int feature = term->features[factor];
            for (uint32_t i = 0; i < count; i++) products[i] *= feature_value(counters[i], feature);
        }
        for (uint32_t i = 0; i < count; i++) scores[i] += products[i];
    }
}

/* A sweep takes the first of equal scores, and a sample draws among them. */
static void pick_lowest_score(const Cache *cache, double draw, Choice *choice) {
    double scores[MAX_SAMPLES] = {0};
    sum_terms(cache, choice, scores);
    uint32_t best = 0;
    for (uint32_t i = 1; i < choice->count; i++) {
        if (scores[i] < scores[best]) best = i;
    }

    uint8_t tied[MAX_SAMPLES] = {best};
    uint32_t ties = 1;
    if (!cache->policy.sweeps) {
        for (uint32_t i = best + 1; i < choice->count; i++) {
            tied[ties] = i; /* stays only if it is counted, which saves a branch */
            if (scores[i] == scores[best]) ties++;
        }
    }
    choice->ties = ties;
    choice->victim = choice->candidates[tied[(int)(draw * ties)]];
}

void choice_pick(Cache *cache, const Draws *draws, Choice *choice) {
    if (choice->count == 0) __builtin_unreachable();
    for (uint32_t i = 0; i < choice->count; i++) {
        Item *candidate = choice->candidates[i];
        if (candidate->model != cache->model) cache_update_item(cache, candidate);
    }

    if (cache->policy.has_model) {
        choice->ties = 1;
        choice->victim = reuse_least_worth(&cache->policy.model, &cache->trends,
                                           choice->candidates, choice->count, cache->clock);
    } else {
        pick_lowest_score(cache, draws->tie, choice);
    }
}

void choose_victim(Cache *cache, const Draws *draws, Choice *choice) {
    if (cache->policy.sweeps) {
        sweep(cache, choice);
    } else {
        choice_sample(cache, cache->policy.samples, draws, choice);
    }
    choice_pick(cache, draws, choice);
}
