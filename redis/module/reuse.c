/* A reuse model forecasts a key's worth: the hits that it will earn for each byte and each request
 * that it stays. Worth changes as a key lies idle, and running a network on every candidate of
 * every eviction would be too slow. So the network runs once, when the key is requested, and leaves
 * it a curve of worth over idle time: eight heights, called knots, with straight lines between. An
 * eviction only reads curves.
 *
 * Keys that were used together tend to come back together. So keys that were last used at about the
 * same time form a cohort. Each one that returns warms its cohort, and the rest gain in worth.
 *
 * Worth, times and sizes are all taken as logarithms to base 2, whose unit is called an octave. */
#include "reuse.h"

#include <math.h>

/* A knot is stored in 16 bits, with CURVE_STEPS to the octave and up to CURVE_LIMIT octaves. */
enum { CURVE_STEPS = 256, CURVE_LIMIT = 64 };
/* The heat of a cohort when all its keys have returned. */
enum { FULL_HEAT = 32 };
/* The gap of a new key, in octaves, while no model says. */
enum { USUAL_FIRST_GAP = 20 };
enum { BITS_OF_ONE = 0x3f800000, COLD_COHORT = COHORTS - 1 };

/* Four floats that are added or multiplied at once. */
typedef float Lanes __attribute__((vector_size(16)));
enum { LANES = sizeof(Lanes) / sizeof(float) };

/* Unlike fminf() and fmaxf(), these spend no time on NaN. */
static inline float lower(float first, float second) {
    return first < second ? first : second;
}

static inline float higher(float first, float second) {
    return first > second ? first : second;
}

/* log2, exact at powers of two and straight between them. A float's bits are its exponent and then
 * 23 bits of fraction, so read as one number they are just that. */
static inline float octaves(float value) {
    int32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return (float)(bits - BITS_OF_ONE) * 0x1p-23f;
}

static inline float gap_in_octaves(int16_t steps) {
    return steps * (1.0f / GAP_STEPS);
}

/* Leaves room to add 1. */
static inline int32_t idle_time(uint32_t used, uint32_t now) {
    uint32_t idle = now - used;
    return idle < INT32_MAX - 1 ? idle : INT32_MAX - 1;
}

static inline void move_average(float *average, float value, float weight) {
    *average += (value - *average) * weight;
}

/* ------------------------------------------ Cohorts --------------------------------------- */

/* How many cohorts have started since the time `used`. One starts every 2^shift requests. */
static inline uint32_t cohort_age(uint32_t used, uint32_t now, uint32_t shift) {
    uint32_t into_cohort = used & ((1u << shift) - 1);
    return (now - used + into_cohort) >> shift;
}

static void update_gain(const Model *model, Trends *trends, uint32_t age) {
    float own = octaves(1 + trends->heat[age]);
    float earlier = octaves(1 + trends->heat[age + 1]);
    trends->gain[age] = model->own * own + model->earlier * earlier;
}

static void start_cohort(const Model *model, Trends *trends) {
    for (int age = COLD_COHORT - 1; age > 0; age--)
        trends->heat[age] = trends->heat[age - 1] * model->keep;
    trends->heat[0] = 0;
    for (int age = 0; age < COLD_COHORT; age++) update_gain(model, trends, age);
}

static void warm_cohort(const Model *model, Trends *trends, uint32_t age) {
    if (age >= COLD_COHORT) return;
    trends->heat[age] += (float)FULL_HEAT / (float)(1 << model->shift);
    update_gain(model, trends, age);
    if (age > 0) update_gain(model, trends, age - 1);
}

void reuse_forget_cohorts(Trends *trends) {
    memset(trends->heat, 0, sizeof trends->heat);
    memset(trends->gain, 0, sizeof trends->gain);
}

/* ----------------------------------------- Requests --------------------------------------- */

static void note_first_gap(Record *record, int16_t gap) {
    record->gap = gap;
    record->mean_gap = gap;
}

static void note_gap(Record *record, int32_t idle) {
    record->gap = octaves(idle + 1) * GAP_STEPS;
    record->mean_gap = (3 * record->mean_gap + record->gap) >> 2;
}

/* A count is halved by a gap as long as its span. */
static float faded(float count, float span, int32_t idle) {
    return count * (span / (span + (float)idle));
}

void reuse_count_request(Record *record, uint32_t now, bool known) {
    if (known) {
        note_gap(record, idle_time(record->used, now));
    } else {
        note_first_gap(record, USUAL_FIRST_GAP * GAP_STEPS);
    }
    record->recent = 1;
    record->lasting += 1;
}

void reuse_note_request(const Model *model, Trends *trends, Record *record, uint32_t now,
                        bool known) {
    uint32_t cohort_length = 1u << model->shift;
    if (now % cohort_length == 0) start_cohort(model, trends);

    if (known) {
        int32_t idle = idle_time(record->used, now);
        note_gap(record, idle);
        record->recent = faded(record->recent, model->recent_span, idle) + 1;
        record->lasting = faded(record->lasting, model->lasting_span, idle) + 1;
        if ((uint32_t)idle > model->least_gap)
            warm_cohort(model, trends, cohort_age(record->used, now, model->shift));
    } else {
        note_first_gap(record, model->first_gap);
        record->recent = 1;
        record->lasting = 1;
    }

    float gap = gap_in_octaves(record->gap);
    move_average(&trends->latest_gaps, gap, 1.0f / 8);
    move_average(&trends->usual_gaps, gap, 1.0f / 64);
}

/* --------------------------------------- The network -------------------------------------- */

static inline Lanes load_lanes(const float *floats) {
    Lanes lanes;
    memcpy(&lanes, floats, sizeof lanes);
    return lanes;
}

/* outputs = max(floor, inputs × weights + biases), where `weights` has a row for each input.
 * Every fourth product joins one of four sums, so that the additions do not wait for each other. */
static inline void run_layer(const float *inputs, int rows, const float *weights, int columns,
                             const float *biases, float floor, float *outputs) {
    for (int column = 0; column < columns; column += LANES) {
        Lanes sums[4];
#pragma GCC unroll 32
        for (int row = 0; row < rows; row++) {
            Lanes product = inputs[row] * load_lanes(weights + row * columns + column);
            sums[row % 4] = row < 4 ? product : sums[row % 4] + product;
        }
        Lanes total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        total += load_lanes(biases + column);
        memcpy(outputs + column, &total, sizeof total);
    }
    for (int column = 0; column < columns; column++)
        outputs[column] = higher(outputs[column], floor);
}

void reuse_forecast(const Model *model, Trends *trends, Item *item, bool written) {
    const Record *record = &item->record;
    int32_t size = item->size;
    move_average(&trends->latest_sizes, octaves(size + 1), 1.0f / 8);

    float inputs[INPUTS] = {
        octaves(size + 1),
        gap_in_octaves(record->gap),
        gap_in_octaves(record->mean_gap),
        octaves(record->recent),
        octaves(record->lasting),
        written,
        trends->latest_gaps,
        trends->usual_gaps,
        trends->latest_sizes,
    };
    /* The network is trusted only in the range that training saw. */
    for (int i = 0; i < INPUTS; i++)
        inputs[i] = lower(higher(inputs[i], model->low[i]), model->high[i]);

    const float *input_weights = (const float *)model->input_weights;
    const float *knot_weights = (const float *)model->knot_weights;
    float units[MAX_UNITS];
    float hits[KNOTS];
    run_layer(inputs, INPUTS, input_weights, MAX_UNITS, model->biases, 0, units);
    run_layer(units, MAX_UNITS, knot_weights, KNOTS, model->knots, -CURVE_LIMIT, hits);

    /* Hits for each byte are a difference of logarithms. */
    int32_t bytes = size + model->overhead;
    float cost = octaves(bytes > 1 ? bytes : 1);
    for (int knot = 0; knot < KNOTS; knot++) {
        float worth = lower(hits[knot], CURVE_LIMIT) - cost;
        item->curve[knot] = (int32_t)(worth * CURVE_STEPS);
    }
}

/* ---------------------------------------- Evictions --------------------------------------- */

/* Where the candidates' idle times lie on their curves. An array for each field lets the loop that
 * fills them run on vectors. */
typedef struct {
    uint32_t knot[MAX_SAMPLES]; /* the one to the left */
    float share[MAX_SAMPLES];   /* of the way to the next */
    float beyond[MAX_SAMPLES];  /* octaves past the last knot */
    uint32_t cohort[MAX_SAMPLES];
} Places;

static inline void find_places(const Model *model, const uint32_t *used, uint32_t count,
                               uint32_t now, Places *places) {
    float width = model->knot_spacing * (KNOTS - 1);
    float knots_per_octave = 1 / model->knot_spacing;
    for (uint32_t i = 0; i < count; i++) {
        float idle = octaves(idle_time(used[i], now) + 1);
        float past_first = higher(idle - model->first_knot, 0);
        float within = lower(past_first, width);
        float position = within * knots_per_octave;
        int32_t knot = (int32_t)lower(position, KNOTS - 2);
        uint32_t age = cohort_age(used[i], now, model->shift);

        places->knot[i] = knot;
        places->share[i] = position - (float)knot;
        places->beyond[i] = past_first - within;
        places->cohort[i] = age < COLD_COHORT ? age : COLD_COHORT;
    }
}

Item *reuse_least_worth(const Model *model, const Trends *trends, Item *const *items,
                        uint32_t count, uint32_t now) {
    uint32_t used[MAX_SAMPLES];
    for (uint32_t i = 0; i < count; i++) used[i] = items[i]->record.used;
    Places places;
    find_places(model, used, count, now, &places);

    uint32_t best = 0;
    float lowest = INFINITY;
    for (uint32_t i = 0; i < count; i++) {
        float left = items[i]->curve[places.knot[i]];
        float right = items[i]->curve[places.knot[i] + 1];
        float height = (left + (right - left) * places.share[i]) * (1.0f / CURVE_STEPS);
        /* Past the last knot, worth halves as idle time doubles. */
        float worth = height - places.beyond[i] + trends->gain[places.cohort[i]];
        if (worth < lowest) best = i;
        lowest = lower(worth, lowest);
    }
    return items[best];
}
