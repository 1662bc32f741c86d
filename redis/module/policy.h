/* An eviction policy, as read from its file. harvest/eviction/policy/format.py describes the file,
 * and has the same limits. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_POLICY_BYTES = 65536 };
enum { MAX_SAMPLES = 64, MAX_TERMS = 64, MAX_FACTORS = 4, MAX_HISTORY = 64 };
/* Of a reuse model. A gap's logarithm is stored with GAP_STEPS to each doubling. */
enum { INPUTS = 9, MAX_UNITS = 32, KNOTS = 8, GAP_STEPS = 1024 };

/* Feature i is counter i, and feature COUNTERS + i is log(1 + counter i). */
enum { IDLE, AGE, HITS, FREQUENCY, SIZE, COUNTERS };

/* A weight times the product of some features. */
typedef struct {
    double weight;
    int factors;
    int features[MAX_FACTORS];
} Term;

/* A reuse model (see reuse.c). Units that the file does not have are all zero. */
typedef struct {
    /* The network. */
    _Alignas(64) float input_weights[INPUTS][MAX_UNITS];
    float knot_weights[MAX_UNITS][KNOTS];
    float biases[MAX_UNITS];
    float knots[KNOTS];
    /* Its inputs. */
    float low[INPUTS];
    float high[INPUTS];
    float recent_span;
    float lasting_span;
    uint32_t first_gap;
    /* Its curve. */
    float first_knot;
    float knot_spacing;
    uint32_t overhead;
    /* Cohorts. */
    uint32_t shift;
    uint32_t least_gap;
    float keep;
    float own;
    float earlier;
} Model;

typedef struct {
    Model model;
    Term score[MAX_TERMS];
    int terms;
    uint32_t samples; /* 0 where there is no policy */
    bool has_model;
    bool sweeps;
    double history; /* ghosts for each item */
} Policy;

/* Returns NULL, or what is wrong. The text ends with a zero byte, which `length` does not count. */
const char *policy_parse(Policy *policy, const char *text, size_t length);
