/* An eviction policy file. harvest/eviction/policy/format.py describes it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_SAMPLES = 64, MAX_TERMS = 64, MAX_FACTORS = 4, MAX_HISTORY = 64 };
enum { INPUTS = 9, MAX_UNITS = 32, KNOTS = 8, GAP_STEPS = 1024 };

/* Feature i is counter i, and feature COUNTERS + i is log(1 + counter i). */
enum { IDLE, AGE, HITS, FREQUENCY, SIZE, COUNTERS };

typedef struct {
    double weight;
    int factors;
    int features[MAX_FACTORS];
} Term;

/* Units that the file does not have are all zero. */
typedef struct {
    _Alignas(64) float input_weights[INPUTS][MAX_UNITS];
    float knot_weights[MAX_UNITS][KNOTS], biases[MAX_UNITS], knots[KNOTS];
    float low[INPUTS], high[INPUTS];
    float recent_span, lasting_span, first_knot, knot_spacing, keep, own, earlier;
    uint32_t first_gap, overhead, shift, least_gap;
} Model;

typedef struct {
    Model model;
    Term score[MAX_TERMS];
    int terms;
    uint32_t samples; /* 0 where there is no policy */
    bool has_model, sweeps;
    double history;
} Policy;

/* Both return NULL, or why not. The text ends with a zero byte, which `length` does not count. */
const char *policy_read(const char *path, const char **text, size_t *length);
const char *policy_parse(Policy *policy, const char *text, size_t length);
