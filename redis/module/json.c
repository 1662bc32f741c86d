/* A policy's only strings are known words, so they are matched and never decoded. */
#include "json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INVALID "invalid JSON"

enum { LONGEST_WORD = 32 };

void json_fail(Json *json, const char *error) {
    if (!json->error) json->error = error;
}

void json_require(Json *json, bool holds, const char *error) {
    if (!holds) json_fail(json, error);
}

static void skip_space(Json *json) {
    json->at += strspn(json->at, " \t\r\n");
}

bool json_take(Json *json, const char *token) {
    skip_space(json);
    size_t length = strlen(token);
    if (strncmp(json->at, token, length) != 0) return false;
    json->at += length;
    return true;
}

static void expect(Json *json, const char *token) {
    if (!json_take(json, token)) json_fail(json, INVALID);
}

bool json_take_string(Json *json, const char *text) {
    char quoted[LONGEST_WORD];
    snprintf(quoted, sizeof quoted, "\"%s\"", text);
    return json_take(json, quoted);
}

bool json_take_key(Json *json, const char *key) {
    if (!json_take_string(json, key)) return false;
    expect(json, ":");
    return true;
}

static bool next(Json *json, int index, const char *opening, const char *closing) {
    if (index == 0) expect(json, opening);
    if (json->error || json_take(json, closing)) return false;
    if (index > 0) expect(json, ",");
    return !json->error;
}

bool json_next_element(Json *json, int index) {
    return next(json, index, "[", "]");
}

bool json_next_member(Json *json, int index) {
    return next(json, index, "{", "}");
}

double json_number(Json *json, double least, double most, const char *error) {
    skip_space(json);
    char *end;
    double value = strtod(json->at, &end);
    /* strtod() also reads hexadecimal, "inf" and "nan", which JSON does not have. */
    size_t decimal_length = strspn(json->at, "0123456789+-.eE");
    bool is_decimal = decimal_length > 0 && end == json->at + decimal_length;
    json_require(json, is_decimal && isfinite(value), "expected a number");
    json_require(json, value >= least && value <= most, error);
    json->at = end;
    return json->error ? least : value;
}

int json_integer(Json *json, int least, int most, const char *error) {
    double value = json_number(json, least, most, error);
    json_require(json, value == floor(value), error);
    return (int)value;
}

void json_end(Json *json) {
    skip_space(json);
    json_require(json, *json->at == '\0', INVALID);
}
