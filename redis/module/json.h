/* Reads just the JSON that a policy can hold. After the first error, every list looks empty. */
#pragma once

#include <stdbool.h>

typedef struct {
    const char *at;
    const char *error;
} Reader;

void require(Reader *in, bool holds, const char *error);
bool take(Reader *in, const char *token);
bool take_string(Reader *in, const char *text);
bool take_key(Reader *in, const char *key);
/* Steps to element `index` of a list or an object. False at its end. */
bool next(Reader *in, int index, const char *open, const char *close);
double read_number(Reader *in, double least, double most, const char *error);
int read_integer(Reader *in, int least, int most, const char *error);
void read_end(Reader *in);
