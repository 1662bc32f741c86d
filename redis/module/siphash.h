#pragma once

#include <stddef.h>
#include <stdint.h>

/* SipHash-2-4, from "SipHash: a fast short-input PRF". */
uint64_t siphash(const uint64_t secret[2], const char *data, size_t length);
