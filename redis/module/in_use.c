/* A policy is after the most hits for each byte, and takes any key for a copy that can be fetched
 * again. By that measure a long job list, which is written all the time and never read, is the
 * best victim there is. Redis's own LRU and LFU would keep it, and applications rely on that.
 *
 * So each key has a leaky bucket of credit. Every use adds some, time drains it, and a key whose
 * credit is above a bar is in constant use. Only the time at which the credit runs out is stored,
 * so the draining costs nothing.
 *
 * Time is measured in turnovers. One turnover has passed when clients have added as many bytes as
 * the cache holds, which is about how long LRU keeps an idle key. The rule thus means the same in
 * a small cache as in a large one, and at any rate of requests.
 *
 *   - Plain uses lift a key over the bar if there are six in a burst, or a steady 16 or more in a
 *     turnover. They keep it for an eighth of a turnover at most. A policy that is any good keeps
 *     such keys anyway, so hit rates stay what replay predicts.
 *   - An edit makes a value that may exist nowhere else. One edit keeps the key for a sixteenth of
 *     a turnover, and a few keep it for a whole one.
 *   - Lists and streams are mostly queues, whose loss costs the most. One edit keeps them for a
 *     quarter of a turnover. */
#include "in_use.h"

#include "names.h"

/* Time and credit are in ticks. */
enum {
    TURNOVER = 256,
    PLAIN_CREDIT = TURNOVER / 16,
    BAR = 5 * PLAIN_CREDIT,
    EDIT_CREDIT = BAR + TURNOVER / 16,
    QUEUE_CREDIT = BAR + TURNOVER / 4,
    MOST_PLAIN_CREDIT = BAR + TURNOVER / 8,
    MOST_CREDIT = BAR + TURNOVER,
};

/* One huge write must not drain every key's credit just when room has to be made for it. */
#define MOST_TICKS_AT_ONCE 4.0f
/* A mass deletion holds time up only until this many ticks' worth has been added again. */
#define MOST_TICKS_OWED 16.0f

enum { DEPARTED_SLOTS = 1024 };

/* A key that left with some credit. A queue is deleted whenever it runs empty, and a new key may
 * be evicted before it has been used often enough. Both take up their credit when they return. */
typedef struct {
    uint32_t fingerprint;
    uint16_t credit_ends;
} Departed;

static Departed departed[DEPARTED_SLOTS];
static uint16_t now;
static float part_of_tick;

/* Times wrap, so one that is further ahead than any credit can reach is in the past. */
static int credit_until(uint16_t credit_ends) {
    uint16_t ahead = credit_ends - now;
    return ahead <= MOST_CREDIT ? ahead : 0;
}

static Departed *departed_slot(const Item *item) {
    return &departed[item->record.key % DEPARTED_SLOTS];
}

static uint32_t fingerprint(const Item *item) {
    return item->record.key >> 32;
}

void in_use_count_growth(const Cache *cache, int64_t bytes) {
    int64_t held = cache->resident_bytes + (int64_t)cache->index.items.count * KEY_OVERHEAD;
    float ticks = TURNOVER * (float)bytes / (float)(held + 1);
    if (ticks > MOST_TICKS_AT_ONCE) ticks = MOST_TICKS_AT_ONCE;

    part_of_tick += ticks;
    if (part_of_tick < -MOST_TICKS_OWED) part_of_tick = -MOST_TICKS_OWED;
    while (part_of_tick >= 1) {
        part_of_tick -= 1;
        now++;
    }
}

void in_use_arrive(Item *item) {
    const Departed *slot = departed_slot(item);
    int credit = 0;
    if (slot->fingerprint == fingerprint(item)) credit = credit_until(slot->credit_ends);
    item->name->credit_ends = now + credit;
}

void in_use_depart(const Item *item) {
    if (credit_until(item->name->credit_ends) == 0) return;
    Departed *slot = departed_slot(item);
    slot->fingerprint = fingerprint(item);
    slot->credit_ends = item->name->credit_ends;
}

void in_use_count(Item *item, Use use) {
    static const int GAINS[] = {
        [USE_PLAIN] = PLAIN_CREDIT,
        [USE_EDIT] = EDIT_CREDIT,
        [USE_QUEUE] = QUEUE_CREDIT,
    };
    int most = use == USE_PLAIN ? MOST_PLAIN_CREDIT : MOST_CREDIT;
    int credit = credit_until(item->name->credit_ends);
    if (credit >= most) return;
    credit += GAINS[use];
    if (credit > most) credit = most;
    item->name->credit_ends = now + credit;
}

int in_use_margin(const Item *item) {
    return credit_until(item->name->credit_ends) - BAR;
}
