/* Decides whether the module keeps metadata about the keys, and in whose memory. */
#pragma once

#include "redis_api.h"

typedef enum {
    TRACKING_OFF,
    TRACKING_COUNTED,   /* in Redis's memory, which counts toward maxmemory */
    TRACKING_UNCOUNTED, /* in the C library's */
} Tracking;

/* While this is TRACKING_OFF, the index must not be used. */
extern Tracking tracking;

/* `count_metadata` is the option of that name. */
void tracking_init(bool count_metadata);

/* Starts, stops or moves the metadata if the settings call for it. Call only between commands. */
void tracking_update(Context *context);

/* Whether the metadata is kept as the settings call for, with no change to come or under way. */
bool tracking_is_settled(void);

/* Asks Redis to announce each key that is created, by whatever means. This costs every such write
 * a second notification, so it is asked for only once some write has gone unannounced. */
void tracking_listen_for_new_keys(Context *context);

/* Frees all metadata at once, for unloading. */
void tracking_free(void);
