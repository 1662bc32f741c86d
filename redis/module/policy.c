#include "policy.h"

#include <errno.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FILE_BYTES = 65536, DEFAULT_HISTORY = 4, MAX_HISTORY = 64 };

static const char *const FEATURES[2 * COUNTERS] = {
    "idle",     "age",     "hits",     "frequency",     "size",
    "log_idle", "log_age", "log_hits", "log_frequency", "log_size",
};

/* Reads just the JSON that a policy can hold. After the first error, every list looks empty. */
typedef struct {
    const char *at;
    const char *error;
} Reader;

static void require(Reader *in, bool holds, const char *error) {
    if (!holds && !in->error) in->error = error;
}

static void skip_space(Reader *in) { in->at += strspn(in->at, " \t\r\n"); }

static bool take(Reader *in, const char *token) {
    skip_space(in);
    if (strncmp(in->at, token, strlen(token)) != 0) return false;
    in->at += strlen(token);
    return true;
}

static void expect(Reader *in, const char *token) { require(in, take(in, token), "invalid JSON"); }

static bool take_string(Reader *in, const char *text) {
    char quoted[32];
    snprintf(quoted, sizeof quoted, "\"%s\"", text);
    return take(in, quoted);
}

static bool take_key(Reader *in, const char *key) {
    if (!take_string(in, key)) return false;
    expect(in, ":");
    return true;
}

/* Steps to element `index` of a list or an object. False at its end. */
static bool next(Reader *in, int index, const char *open, const char *close) {
    if (index == 0) expect(in, open);
    if (in->error || take(in, close)) return false;
    if (index > 0) expect(in, ",");
    return !in->error;
}

static double read_number(Reader *in) {
    skip_space(in);
    char *end;
    double value = strtod(in->at, &end);
    bool decimal = end > in->at && end == in->at + strspn(in->at, "0123456789+-.eE");
    require(in, decimal && isfinite(value), "expected a number");
    in->at = end;
    return value;
}

static int read_integer(Reader *in, int least, int most, const char *error) {
    double value = read_number(in);
    require(in, value >= least && value <= most && value == floor(value), error);
    return in->error ? least : (int)value;
}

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
            if (take_key(in, "weight")) term.weight = read_number(in);
            else if (take_key(in, "features")) read_features(in, &term);
            else require(in, false, "unknown key in a term");
        }
        require(in, !isnan(term.weight), "a term has no weight");
        policy->score[policy->terms] = term;
    }
}

static void read_rule(Reader *in, Policy *policy) {
    for (int i = 0; next(in, i, "{", "}"); i++) {
        if (take_key(in, "kind")) require(in, take_string(in, "lowest"), "unknown rule");
        else if (take_key(in, "samples"))
            policy->samples = read_integer(in, 1, MAX_SAMPLES, "samples must be from 1 to 64");
        else require(in, false, "unknown key in the rule");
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
            policy->history = read_integer(in, 0, MAX_HISTORY, "history must be from 0 to 64");
        else require(in, false, "unknown key");
    }
    skip_space(in);
    require(in, *in->at == '\0', "invalid JSON");
    require(in, for_redis && policy->terms >= 0 && policy->samples > 0,
            "system, score and rule.samples are required");
}

const char *policy_load(Policy *policy, const char *path) {
    static char text[MAX_FILE_BYTES + 1];
    FILE *file = fopen(path, "r");
    if (!file) return strerror(errno);
    size_t length = fread(text, 1, sizeof text, file);
    fclose(file);
    if (length > MAX_FILE_BYTES) return "larger than 64 KiB";
    text[length] = '\0';
    Reader in = {.at = text};
    read_policy(&in, policy);
    return in.error;
}

/* Most counts are small, and a logarithm costs more than the rest of a score. */
static double log_count(uint64_t count) {
    static double known[16384];
    if (count >= sizeof known / sizeof *known) return log1p((double)count);
    if (known[count] == 0) known[count] = log1p((double)count);
    return known[count];
}

double policy_score(const Policy *policy, const uint64_t counters[COUNTERS]) {
    double total = 0;
    for (const Term *term = policy->score; term < policy->score + policy->terms; term++) {
        double value = term->weight;
        for (int i = 0; i < term->factors; i++) {
            int feature = term->features[i];
            value *= feature < COUNTERS ? (double)counters[feature]
                                        : log_count(counters[feature - COUNTERS]);
        }
        total += value;
    }
    return total;
}
