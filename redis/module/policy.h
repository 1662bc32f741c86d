/* An eviction policy file: reading it, and scoring an item by it. */
#pragma once

#include <stdint.h>

enum { MAX_SAMPLES = 64, MAX_TERMS = 64, MAX_FACTORS = 4 };

/* Feature i is counter i, and feature COUNTERS + i is log(1 + counter i). */
enum { IDLE, AGE, HITS, FREQUENCY, SIZE, COUNTERS };

typedef struct {
    double weight;
    int factors;
    int features[MAX_FACTORS];
} Term;

typedef struct {
    Term score[MAX_TERMS];
    int terms;
    int samples;
    int history;
} Policy;

/* Returns NULL, or why the file was refused. */
const char *policy_load(Policy *policy, const char *path);

double policy_score(const Policy *policy, const uint64_t counters[COUNTERS]);
