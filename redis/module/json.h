/* Reads just the JSON that a policy can hold, straight into its place and without allocating.
 *
 * The reader keeps its first error, and from then on every list and object looks empty. So the
 * caller reads on as if all were well, and looks at `error` once, at the end. */
#pragma once

#include <stdbool.h>

typedef struct {
    const char *at;
    const char *error;
} Json;

/* Records the error, unless the condition holds or there is an error already. */
void json_require(Json *json, bool holds, const char *error);
void json_fail(Json *json, const char *error);

/* Each steps over its text if that comes next, and returns whether it did. A string is given
 * without its quotes, and a key without its colon too. */
bool json_take(Json *json, const char *token);
bool json_take_string(Json *json, const char *text);
bool json_take_key(Json *json, const char *key);

/* Step to element `index` of a list, or to member `index` of an object. False at its end. */
bool json_next_element(Json *json, int index);
bool json_next_member(Json *json, int index);

/* `error` is for a number out of range. After any error, these return `least`. */
double json_number(Json *json, double least, double most, const char *error);
int json_integer(Json *json, int least, int most, const char *error);

/* Requires that only space is left. */
void json_end(Json *json);
