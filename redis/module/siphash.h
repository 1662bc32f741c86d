/* A keyed hash: without the secret, its values can be neither predicted nor traced back. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t siphash(const uint64_t secret[2], const char *data, size_t length);
