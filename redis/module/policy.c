/* Parses a policy file. A client may send one, so every count and number is checked, and an
 * unknown key is an error. There is one function for each object of the file. */
#include "policy.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "json.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define OUT_OF_RANGE "a number in the reuse model is out of range"
#define WRONG_LENGTH "a list in the reuse model has the wrong length"
#define MOST_WEIGHT 1e6

enum { DEFAULT_HISTORY = 4, NO_SCORE = -1, FEATURES = 2 * COUNTERS };
enum { MOST_OCTAVES = 31, LONGEST_SHIFT = 30 };

/* ------------------------------------- Terms and the rule --------------------------------- */

static int read_feature(Json *json) {
    static const char *const NAMES[FEATURES] = {
        "idle",     "age",     "hits",     "frequency",     "size",
        "log_idle", "log_age", "log_hits", "log_frequency", "log_size",
    };
    for (int feature = 0; feature < FEATURES; feature++) {
        if (json_take_string(json, NAMES[feature])) return feature;
    }
    json_fail(json, "unknown feature");
    return 0;
}

static void read_features(Json *json, Term *term) {
    term->factors = 0;
    while (json_next_element(json, term->factors)) {
        int feature = read_feature(json);
        json_require(json, term->factors < MAX_FACTORS, "a term has more than 4 features");
        if (json->error) return;
        term->features[term->factors] = feature;
        term->factors++;
    }
}

static Term read_term(Json *json) {
    Term term = {.weight = NAN};
    for (int i = 0; json_next_member(json, i); i++) {
        if (json_take_key(json, "weight")) {
            term.weight = json_number(json, -DBL_MAX, DBL_MAX, "expected a number");
        } else if (json_take_key(json, "features")) {
            read_features(json, &term);
        } else {
            json_fail(json, "unknown key in a term");
        }
    }
    json_require(json, !isnan(term.weight), "a term has no weight");
    return term;
}

static void read_score(Json *json, Policy *policy) {
    policy->terms = 0;
    while (json_next_element(json, policy->terms)) {
        json_require(json, policy->terms < MAX_TERMS, "the score has more than 64 terms");
        if (json->error) return;
        policy->score[policy->terms] = read_term(json);
        policy->terms++;
    }
}

static void read_rule(Json *json, Policy *policy) {
    for (int i = 0; json_next_member(json, i); i++) {
        if (json_take_key(json, "kind")) {
            policy->sweeps = json_take_string(json, "sweep");
            bool is_known = policy->sweeps || json_take_string(json, "lowest");
            json_require(json, is_known, "unknown rule");
        } else if (json_take_key(json, "samples")) {
            policy->samples = json_integer(json, 1, MAX_SAMPLES, "samples must be from 1 to 64");
        } else {
            json_fail(json, "unknown key in the rule");
        }
    }
}

/* -------------------------------------- The reuse model ----------------------------------- */

/* An object in which each key may come once, and all but the optional ones must. */
typedef struct {
    const char *const *keys; /* ends with NULL */
    int required;            /* how many of the first keys */
    unsigned seen;           /* a bit for each key */
    const char *key;         /* the one whose value comes next */
} Object;

/* Steps to the object's next value. Returns false at its end. */
static bool next_value(Json *json, Object *object) {
    int members = __builtin_popcount(object->seen);
    if (!json_next_member(json, members)) {
        unsigned needed = (1u << object->required) - 1;
        json_require(json, (object->seen & needed) == needed, "the reuse model lacks a key");
        return false;
    }
    int number = 0;
    while (object->keys[number] && !json_take_key(json, object->keys[number])) number++;
    object->key = object->keys[number];

    unsigned bit = 1u << number;
    bool is_new = object->key && !(object->seen & bit);
    json_require(json, is_new, "unknown or repeated key in the reuse model");
    object->seen |= bit;
    return !json->error;
}

static bool is_at(const Object *object, const char *key) {
    return strcmp(object->key, key) == 0;
}

static double read_between(Json *json, double least, double most) {
    return json_number(json, least, most, OUT_OF_RANGE);
}

static float read_weight(Json *json) {
    return read_between(json, -MOST_WEIGHT, MOST_WEIGHT);
}

static void read_weights(Json *json, float *weights, int count) {
    int found = 0;
    while (json_next_element(json, found)) {
        json_require(json, found < count, WRONG_LENGTH);
        if (json->error) return;
        weights[found] = read_weight(json);
        found++;
    }
    json_require(json, found == count, WRONG_LENGTH);
}

static void read_unit(Json *json, Model *model, int unit) {
    static const char *const KEYS[] = {"bias", "inputs", "knots", NULL};
    Object object = {.keys = KEYS, .required = 3};
    float inputs[INPUTS] = {0};
    while (next_value(json, &object)) {
        if (is_at(&object, "bias")) model->biases[unit] = read_weight(json);
        if (is_at(&object, "inputs")) read_weights(json, inputs, INPUTS);
        if (is_at(&object, "knots")) read_weights(json, model->knot_weights[unit], KNOTS);
    }
    for (int input = 0; input < INPUTS; input++) model->input_weights[input][unit] = inputs[input];
}

static void read_units(Json *json, Model *model) {
    for (int unit = 0; json_next_element(json, unit); unit++) {
        json_require(json, unit < MAX_UNITS, "the reuse model has more than 32 units");
        if (json->error) return;
        read_unit(json, model, unit);
    }
}

static void read_cohorts(Json *json, Model *model) {
    static const char *const KEYS[] = {"shift", "least_gap", "keep", "own", "earlier", NULL};
    Object object = {.keys = KEYS, .required = 5};
    while (next_value(json, &object)) {
        if (is_at(&object, "shift"))
            model->shift = json_integer(json, 4, LONGEST_SHIFT, OUT_OF_RANGE);
        if (is_at(&object, "least_gap"))
            model->least_gap = json_integer(json, 0, INT32_MAX, OUT_OF_RANGE);
        if (is_at(&object, "keep")) model->keep = read_between(json, 0, 1);
        if (is_at(&object, "own")) model->own = read_weight(json);
        if (is_at(&object, "earlier")) model->earlier = read_weight(json);
    }
}

static void read_model(Json *json, Model *model) {
    static const char *const KEYS[] = {
        "recent_span", "lasting_span", "first_gap",    "low",      "high",    "units",
        "knots",       "first_knot",   "knot_spacing", "overhead", "cohorts", NULL,
    };
    Object object = {.keys = KEYS, .required = 10};
    /* Without cohorts, no gap is long enough to warm one. */
    *model = (Model){.shift = LONGEST_SHIFT, .least_gap = UINT32_MAX};
    while (next_value(json, &object)) {
        if (is_at(&object, "recent_span")) model->recent_span = read_between(json, 1, 0x1p31);
        if (is_at(&object, "lasting_span")) model->lasting_span = read_between(json, 1, 0x1p31);
        if (is_at(&object, "first_gap"))
            model->first_gap = read_between(json, 0, MOST_OCTAVES) * GAP_STEPS;
        if (is_at(&object, "low")) read_weights(json, model->low, INPUTS);
        if (is_at(&object, "high")) read_weights(json, model->high, INPUTS);
        if (is_at(&object, "units")) read_units(json, model);
        if (is_at(&object, "knots")) read_weights(json, model->knots, KNOTS);
        if (is_at(&object, "first_knot")) model->first_knot = read_between(json, 0, MOST_OCTAVES);
        if (is_at(&object, "knot_spacing")) model->knot_spacing = read_between(json, 0.125, 8);
        if (is_at(&object, "overhead"))
            model->overhead = json_integer(json, 0, 1 << 20, OUT_OF_RANGE);
        if (is_at(&object, "cohorts") && !json_take(json, "null")) read_cohorts(json, model);
    }
}

/* ---------------------------------------- The whole --------------------------------------- */

static void read_policy(Json *json, Policy *policy) {
    bool is_for_redis = false;
    for (int i = 0; json_next_member(json, i); i++) {
        if (json_take_key(json, "format")) {
            json_integer(json, 1, 1, "unknown format version");
        } else if (json_take_key(json, "system")) {
            is_for_redis = json_take_string(json, "redis");
            json_require(json, is_for_redis, "not a redis policy");
        } else if (json_take_key(json, "score")) {
            read_score(json, policy);
        } else if (json_take_key(json, "rule")) {
            read_rule(json, policy);
        } else if (json_take_key(json, "history")) {
            policy->history = json_number(json, 0, MAX_HISTORY, "history must be from 0 to 64");
        } else if (json_take_key(json, "reuse")) {
            policy->has_model = !json_take(json, "null");
            if (policy->has_model) read_model(json, &policy->model);
        } else {
            json_fail(json, "unknown key");
        }
    }
    json_end(json);

    bool is_whole = is_for_redis && policy->terms != NO_SCORE && policy->samples > 0;
    json_require(json, is_whole, "system, score and rule.samples are required");
    if (policy->has_model) {
        json_require(json, policy->terms == 0 && policy->sweeps,
                     "a policy with `reuse` has an empty `score` and the rule `sweep`");
    }
}

const char *policy_parse(Policy *policy, const char *text, size_t length) {
    if (length > MAX_POLICY_BYTES) return "larger than 64 KiB";
    if (strlen(text) != length) return "invalid JSON";
    *policy = (Policy){.terms = NO_SCORE, .history = DEFAULT_HISTORY};
    Json json = {.at = text};
    json_take(&json, BYTE_ORDER_MARK);
    read_policy(&json, policy);
    return json.error;
}
