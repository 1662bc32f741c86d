#include "reuse.h"

#include <math.h>

enum { CURVE_STEPS = 256, CURVE_LIMIT = 64, FULL_HEAT = 32, BITS_OF_ONE = 0x3f800000 };
/* The gap of a new key, in octaves, while no model says. */
enum { USUAL_FIRST_GAP = 20 };

typedef float Lanes __attribute__((vector_size(16)));
enum { LANES = sizeof(Lanes) / sizeof(float) };

static inline float least(float a, float b) { return a < b ? a : b; }
static inline float most(float a, float b) { return a > b ? a : b; }

/* log2, exact at powers of two and straight between them: the bits of the float. */
static inline float octaves(float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (float)(bits - BITS_OF_ONE) * 0x1p-23f;
}

static inline int32_t idle_of(uint32_t used, uint32_t now) {
    return now - used < INT32_MAX - 1 ? now - used : INT32_MAX - 1;
}

static inline uint32_t cohort_age(uint32_t used, uint32_t now, uint32_t shift) {
    return (now - used + (used & ((1u << shift) - 1))) >> shift;
}

static void weigh(const Model *model, Trends *trends, uint32_t age) {
    float own = octaves(1 + trends->heat[age]), earlier = octaves(1 + trends->heat[age + 1]);
    trends->gain[age] = model->own * own + model->earlier * earlier;
}

static void start_cohort(const Model *model, Trends *trends) {
    for (int age = COHORTS - 2; age > 0; age--)
        trends->heat[age] = trends->heat[age - 1] * model->keep;
    trends->heat[0] = 0;
    for (int age = 0; age < COHORTS - 1; age++) weigh(model, trends, age);
}

static void warm(const Model *model, Trends *trends, uint32_t age) {
    if (age >= COHORTS - 1) return;
    trends->heat[age] += (float)FULL_HEAT / (float)(1 << model->shift);
    weigh(model, trends, age);
    weigh(model, trends, age ? age - 1 : 0);
}

void reuse_forget_cohorts(Trends *trends) {
    memset(trends->heat, 0, sizeof trends->heat);
    memset(trends->gain, 0, sizeof trends->gain);
}

static void note_gap(Record *record, int32_t idle) {
    record->gap = octaves(idle + 1) * GAP_STEPS;
    record->mean_gap = (3 * record->mean_gap + record->gap) >> 2;
}

void reuse_count_request(Record *record, uint32_t now, bool known) {
    if (known) note_gap(record, idle_of(record->used, now));
    else record->gap = record->mean_gap = USUAL_FIRST_GAP * GAP_STEPS;
    record->recent = 1;
    record->lasting += 1;
}

void reuse_note_request(const Model *model, Trends *trends, Record *record, uint32_t now,
                        bool known) {
    if ((now & ((1u << model->shift) - 1)) == 0) start_cohort(model, trends);
    if (known) {
        int32_t idle = idle_of(record->used, now);
        note_gap(record, idle);
        float recent = model->recent_span, lasting = model->lasting_span;
        record->recent = record->recent * (recent / (recent + (float)idle)) + 1;
        record->lasting = record->lasting * (lasting / (lasting + (float)idle)) + 1;
        if ((uint32_t)idle > model->least_gap)
            warm(model, trends, cohort_age(record->used, now, model->shift));
    } else {
        record->gap = record->mean_gap = model->first_gap;
        record->recent = record->lasting = 1;
    }
    float gap = record->gap * (1.0f / GAP_STEPS);
    trends->latest_gaps += (gap - trends->latest_gaps) * (1.0f / 8);
    trends->usual_gaps += (gap - trends->usual_gaps) * (1.0f / 64);
}

/* Every fourth product joins one of four sums, so that they do not wait for each other. */
static inline void layer(const float *inputs, int rows, const float *weights, int width,
                         const float *biases, float floor, float *outputs) {
    for (int column = 0; column < width; column += LANES) {
        Lanes sums[4], lanes;
#pragma GCC unroll 32
        for (int row = 0; row < rows; row++) {
            memcpy(&lanes, weights + row * width + column, sizeof lanes);
            sums[row % 4] = row < 4 ? inputs[row] * lanes : sums[row % 4] + inputs[row] * lanes;
        }
        memcpy(&lanes, biases + column, sizeof lanes);
        lanes = ((sums[0] + sums[1]) + (sums[2] + sums[3])) + lanes;
        memcpy(outputs + column, &lanes, sizeof lanes);
    }
    for (int column = 0; column < width; column++) outputs[column] = most(outputs[column], floor);
}

void reuse_forecast(const Model *model, Trends *trends, Item *item, bool written) {
    const Record *record = &item->record;
    int32_t size = item->size, spent = size + model->overhead;
    trends->latest_sizes += (octaves(size + 1) - trends->latest_sizes) * (1.0f / 8);
    float inputs[INPUTS] = {
        octaves(size + 1),       record->gap * (1.0f / GAP_STEPS),
        record->mean_gap * (1.0f / GAP_STEPS),
        octaves(record->recent), octaves(record->lasting),
        written,                 trends->latest_gaps,
        trends->usual_gaps,      trends->latest_sizes,
    };
    for (int i = 0; i < INPUTS; i++)
        inputs[i] = least(most(inputs[i], model->low[i]), model->high[i]);
    float units[MAX_UNITS], curve[KNOTS], cost = octaves(spent > 1 ? spent : 1);
    layer(inputs, INPUTS, (const float *)model->input_weights, MAX_UNITS, model->biases, 0, units);
    layer(units, MAX_UNITS, (const float *)model->knot_weights, KNOTS, model->knots, -CURVE_LIMIT,
          curve);
    for (int knot = 0; knot < KNOTS; knot++)
        item->curve[knot] = (int32_t)((least(curve[knot], CURVE_LIMIT) - cost) * CURVE_STEPS);
}

/* Past the last knot, worth halves as idle time doubles. The middle loop runs on vectors. */
Item *reuse_least_worth(const Model *model, const Trends *trends, Item *const *items,
                        uint32_t count, uint32_t now) {
    uint32_t used[MAX_SAMPLES], knots[MAX_SAMPLES], ages[MAX_SAMPLES], best = 0;
    float shares[MAX_SAMPLES], beyond[MAX_SAMPLES], lowest = INFINITY;
    float spacing = model->knot_spacing, per_octave = 1 / spacing;
    for (uint32_t i = 0; i < count; i++) used[i] = items[i]->record.used;
    for (uint32_t i = 0; i < count; i++) {
        float past = most(octaves(idle_of(used[i], now) + 1) - model->first_knot, 0);
        float within = least(past, spacing * (KNOTS - 1)), place = within * per_octave;
        int32_t knot = (int32_t)least(place, KNOTS - 2);
        uint32_t age = cohort_age(used[i], now, model->shift);
        knots[i] = knot;
        shares[i] = place - (float)knot;
        beyond[i] = past - within;
        ages[i] = age < COHORTS - 1 ? age : COHORTS - 1;
    }
    for (uint32_t i = 0; i < count; i++) {
        float left = items[i]->curve[knots[i]], right = items[i]->curve[knots[i] + 1];
        float height = (left + (right - left) * shares[i]) * (1.0f / CURVE_STEPS);
        float worth = height - beyond[i] + trends->gain[ages[i]];
        best = worth < lowest ? i : best;
        lowest = least(worth, lowest);
    }
    return items[best];
}
