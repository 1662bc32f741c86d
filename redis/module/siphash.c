/* SipHash-2-4, from "SipHash: a fast short-input PRF". The state is four words, called v as in the
 * paper. Each 8 bytes of input are mixed in by two rounds, and four more rounds finish. */
#include "siphash.h"

#include <endian.h>
#include <string.h>

static uint64_t rotated(uint64_t word, int bits) {
    return (word << bits) | (word >> (64 - bits));
}

static inline void mix(uint64_t v[4], int rounds) {
    for (int round = 0; round < rounds; round++) {
        v[0] += v[1];
        v[2] += v[3];
        v[1] = rotated(v[1], 13) ^ v[0];
        v[3] = rotated(v[3], 16) ^ v[2];
        v[0] = rotated(v[0], 32) + v[3];
        v[2] += v[1];
        v[1] = rotated(v[1], 17) ^ v[2];
        v[3] = rotated(v[3], 21) ^ v[0];
        v[2] = rotated(v[2], 32);
    }
}

static inline void absorb(uint64_t v[4], uint64_t word) {
    v[3] ^= word;
    mix(v, 2);
    v[0] ^= word;
}

uint64_t siphash(const uint64_t secret[2], const char *data, size_t length) {
    uint64_t v[4] = {
        secret[0] ^ 0x736f6d6570736575,
        secret[1] ^ 0x646f72616e646f6d,
        secret[0] ^ 0x6c7967656e657261,
        secret[1] ^ 0x7465646279746573,
    };
    size_t whole = length - length % 8;
    for (size_t i = 0; i < whole; i += 8) {
        uint64_t word;
        memcpy(&word, data + i, 8);
        absorb(v, le64toh(word));
    }

    /* The last word has the bytes that are left, and the length in its top byte. */
    uint64_t last = (uint64_t)length << 56;
    for (size_t i = whole; i < length; i++) {
        uint64_t byte = (unsigned char)data[i];
        last |= byte << (8 * (i - whole));
    }
    absorb(v, last);

    v[2] ^= 0xff;
    mix(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}
