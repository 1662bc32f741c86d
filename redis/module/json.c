#include "json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void require(Reader *in, bool holds, const char *error) {
    if (!holds && !in->error) in->error = error;
}

static void skip_space(Reader *in) { in->at += strspn(in->at, " \t\r\n"); }

bool take(Reader *in, const char *token) {
    skip_space(in);
    if (strncmp(in->at, token, strlen(token)) != 0) return false;
    in->at += strlen(token);
    return true;
}

static void expect(Reader *in, const char *token) { require(in, take(in, token), "invalid JSON"); }

bool take_string(Reader *in, const char *text) {
    char quoted[32];
    snprintf(quoted, sizeof quoted, "\"%s\"", text);
    return take(in, quoted);
}

bool take_key(Reader *in, const char *key) {
    if (!take_string(in, key)) return false;
    expect(in, ":");
    return true;
}

bool next(Reader *in, int index, const char *open, const char *close) {
    if (index == 0) expect(in, open);
    if (in->error || take(in, close)) return false;
    if (index > 0) expect(in, ",");
    return !in->error;
}

double read_number(Reader *in, double least, double most, const char *error) {
    skip_space(in);
    char *end;
    double value = strtod(in->at, &end);
    bool decimal = end > in->at && end == in->at + strspn(in->at, "0123456789+-.eE");
    require(in, decimal && isfinite(value), "expected a number");
    require(in, value >= least && value <= most, error);
    in->at = end;
    return in->error ? least : value;
}

int read_integer(Reader *in, int least, int most, const char *error) {
    double value = read_number(in, least, most, error);
    require(in, value == floor(value), error);
    return (int)value;
}

void read_end(Reader *in) {
    skip_space(in);
    require(in, *in->at == '\0', "invalid JSON");
}
