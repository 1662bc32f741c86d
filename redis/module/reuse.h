/* The arithmetic of a reuse model. Its twin is harvest/eviction/policy/reuse.py, which it repeats
 * to the last bit: all sums are of 32-bit floats, in the order written. */
#pragma once

#include "index.h"

enum { COHORTS = 256 };

/* What the model has seen lately, over all keys. */
typedef struct {
    /* Moving averages of logarithms. */
    float latest_gaps;
    float usual_gaps;
    float latest_sizes;
    /* For each cohort, from the youngest. The last stands for all older ones, and stays cold. */
    float heat[COHORTS];
    float gain[COHORTS];
} Trends;

/* Counts a request in a key's record, which is new unless `known`. The time `now` has counted
 * this request, and the record's `used` has not. */
void reuse_note_request(const Model *model, Trends *trends, Record *record, uint32_t now,
                        bool known);

/* The same where there is no model, so that one that is swapped in starts with something. */
void reuse_count_request(Record *record, uint32_t now, bool known);

/* Writes the curve of an item that was just read or stored. */
void reuse_forecast(const Model *model, Trends *trends, Item *item, bool written);

/* The first of the items whose curve is lowest at its idle time, with its cohort's gain. */
Item *reuse_least_worth(const Model *model, const Trends *trends, Item *const *items,
                        uint32_t count, uint32_t now);

void reuse_forget_cohorts(Trends *trends);
