/* The arithmetic of a reuse model. Its twin is harvest/eviction/policy/reuse.py, which it repeats to the
 * last bit: all sums are of 32-bit floats, in the order written. */
#pragma once

#include "index.h"

enum { COHORTS = 256 };

/* What the model has seen lately. Cohorts are indexed by age, and the last stays cold. */
typedef struct {
    float latest_gaps, usual_gaps, latest_sizes;
    float heat[COHORTS], gain[COHORTS];
} Trends;

/* `now` has counted this request, and the record's `used` has not. */
void reuse_note_request(const Model *, Trends *, Record *, uint32_t now, bool known);
/* The same where there is no model, so that one that is swapped in starts with something. */
void reuse_count_request(Record *, uint32_t now, bool known);
void reuse_forecast(const Model *, Trends *, Item *, bool written);
/* The first of the items whose curve is lowest at its idle time, with its cohort's gain. */
Item *reuse_least_worth(const Model *, const Trends *, Item *const *, uint32_t count, uint32_t now);
void reuse_forget_cohorts(Trends *);
