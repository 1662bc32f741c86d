#include "policy.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "json.h"

enum { MAX_FILE_BYTES = 65536, DEFAULT_HISTORY = 4 };

static const char *const FEATURES[2 * COUNTERS] = {
    "idle",     "age",     "hits",     "frequency",     "size",
    "log_idle", "log_age", "log_hits", "log_frequency", "log_size",
};

static void read_features(Reader *in, Term *term) {
    for (term->factors = 0; next(in, term->factors, "[", "]"); term->factors++) {
        int feature = 0;
        while (feature < 2 * COUNTERS && !take_string(in, FEATURES[feature])) feature++;
        require(in, feature < 2 * COUNTERS, "unknown feature");
        require(in, term->factors < MAX_FACTORS, "a term has more than 4 features");
        if (in->error) return;
        term->features[term->factors] = feature;
    }
}

static void read_score(Reader *in, Policy *policy) {
    for (policy->terms = 0; next(in, policy->terms, "[", "]"); policy->terms++) {
        require(in, policy->terms < MAX_TERMS, "the score has more than 64 terms");
        if (in->error) return;
        Term term = {.weight = NAN};
        for (int i = 0; next(in, i, "{", "}"); i++) {
            if (take_key(in, "weight")) term.weight = read_number(in, -DBL_MAX, DBL_MAX, NULL);
            else if (take_key(in, "features")) read_features(in, &term);
            else require(in, false, "unknown key in a term");
        }
        require(in, !isnan(term.weight), "a term has no weight");
        policy->score[policy->terms] = term;
    }
}

static void read_rule(Reader *in, Policy *policy) {
    for (int i = 0; next(in, i, "{", "}"); i++) {
        if (take_key(in, "kind")) {
            policy->sweeps = take_string(in, "sweep");
            require(in, policy->sweeps || take_string(in, "lowest"), "unknown rule");
        } else if (take_key(in, "samples")) {
            policy->samples = read_integer(in, 1, MAX_SAMPLES, "samples must be from 1 to 64");
        } else {
            require(in, false, "unknown key in the rule");
        }
    }
}

/* Steps through an object that must have all `required` of its `keys`, the first ones, and no
 * others. Returns the index of each key in turn, and then -1. `seen` starts as 0. */
static int next_key(Reader *in, const char *const *keys, int required, unsigned *seen) {
    if (!next(in, *seen != 0, "{", "}")) {
        require(in, (~*seen & ((1u << required) - 1)) == 0, "the reuse model lacks a key");
        return -1;
    }
    int key = 0;
    while (keys[key] && !take_key(in, keys[key])) key++;
    require(in, keys[key] && !(*seen & 1u << key), "unknown or repeated key in the reuse model");
    *seen |= 1u << key;
    return in->error ? -1 : key;
}

#define OUT_OF_RANGE "a number in the reuse model is out of range"

static float read_weight(Reader *in) { return read_number(in, -1e6, 1e6, OUT_OF_RANGE); }

static void read_weights(Reader *in, float *weights, int count, int stride) {
    int i = 0;
    for (; next(in, i, "[", "]") && i < count; i++) weights[i * stride] = read_weight(in);
    require(in, i == count && in->at[-1] == ']', "a list in the reuse model has the wrong length");
}

static void read_units(Reader *in, Model *model) {
    static const char *const KEYS[] = {"bias", "inputs", "knots", NULL};
    for (int unit = 0; next(in, unit, "[", "]"); unit++) {
        require(in, unit < MAX_UNITS, "the reuse model has more than 32 units");
        unsigned seen = 0;
        for (int key; (key = next_key(in, KEYS, 3, &seen)) >= 0;) {
            if (key == 0) model->biases[unit] = read_weight(in);
            else if (key == 2) read_weights(in, model->knot_weights[unit], KNOTS, 1);
            else read_weights(in, (float *)model->input_weights + unit, INPUTS, MAX_UNITS);
        }
    }
}

static void read_cohorts(Reader *in, Model *model) {
    static const char *const KEYS[] = {"shift", "least_gap", "keep", "own", "earlier", NULL};
    unsigned seen = 0;
    for (int key; (key = next_key(in, KEYS, 5, &seen)) >= 0;) {
        switch (key) {
        case 0: model->shift = read_integer(in, 4, 30, OUT_OF_RANGE); break;
        case 1: model->least_gap = read_integer(in, 0, INT32_MAX, OUT_OF_RANGE); break;
        case 2: model->keep = read_number(in, 0, 1, OUT_OF_RANGE); break;
        case 3: model->own = read_weight(in); break;
        case 4: model->earlier = read_weight(in); break;
        }
    }
}

static void read_model(Reader *in, Model *model) {
    static const char *const KEYS[] = {
        "recent_span", "lasting_span", "first_gap",    "low",      "high",    "units",
        "knots",       "first_knot",   "knot_spacing", "overhead", "cohorts", NULL,
    };
    *model = (Model){.shift = 30, .least_gap = UINT32_MAX};
    unsigned seen = 0;
    for (int key; (key = next_key(in, KEYS, 10, &seen)) >= 0;) {
        switch (key) {
        case 0: model->recent_span = read_number(in, 1, 0x1p31, OUT_OF_RANGE); break;
        case 1: model->lasting_span = read_number(in, 1, 0x1p31, OUT_OF_RANGE); break;
        case 2: model->first_gap = read_number(in, 0, 31, OUT_OF_RANGE) * GAP_STEPS; break;
        case 3: read_weights(in, model->low, INPUTS, 1); break;
        case 4: read_weights(in, model->high, INPUTS, 1); break;
        case 5: read_units(in, model); break;
        case 6: read_weights(in, model->knots, KNOTS, 1); break;
        case 7: model->first_knot = read_number(in, 0, 31, OUT_OF_RANGE); break;
        case 8: model->knot_spacing = read_number(in, 0.125, 8, OUT_OF_RANGE); break;
        case 9: model->overhead = read_integer(in, 0, 1 << 20, OUT_OF_RANGE); break;
        case 10: if (!take(in, "null")) read_cohorts(in, model);
        }
    }
}

static void read_policy(Reader *in, Policy *policy) {
    bool for_redis = false;
    *policy = (Policy){.terms = -1, .history = DEFAULT_HISTORY};
    take(in, "\xEF\xBB\xBF");
    for (int i = 0; next(in, i, "{", "}"); i++) {
        if (take_key(in, "format")) read_integer(in, 1, 1, "unknown format version");
        else if (take_key(in, "system"))
            require(in, for_redis = take_string(in, "redis"), "not a redis policy");
        else if (take_key(in, "score")) read_score(in, policy);
        else if (take_key(in, "rule")) read_rule(in, policy);
        else if (take_key(in, "history"))
            policy->history = read_number(in, 0, MAX_HISTORY, "history must be from 0 to 64");
        else if (!take_key(in, "reuse")) require(in, false, "unknown key");
        else if ((policy->has_model = !take(in, "null"))) read_model(in, &policy->model);
    }
    read_end(in);
    require(in, for_redis && policy->terms >= 0 && policy->samples > 0,
            "system, score and rule.samples are required");
    require(in, !policy->has_model || (policy->terms == 0 && policy->sweeps),
            "a policy with `reuse` has an empty `score` and the rule `sweep`");
}

const char *policy_parse(Policy *policy, const char *text, size_t length) {
    if (length > MAX_FILE_BYTES) return "larger than 64 KiB";
    if (strlen(text) != length) return "invalid JSON";
    Reader in = {.at = text};
    read_policy(&in, policy);
    return in.error;
}

const char *policy_read(const char *path, const char **text, size_t *length) {
    static char contents[MAX_FILE_BYTES + 2];
    FILE *file = fopen(path, "r");
    if (!file) return strerror(errno);
    *length = fread(contents, 1, MAX_FILE_BYTES + 1, file);
    const char *error = ferror(file) ? strerror(errno) : *length ? NULL : "the file is empty";
    fclose(file);
    contents[*length] = '\0';
    *text = contents;
    return error;
}
