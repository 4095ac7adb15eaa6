// Integer operations that Cython has no name for.
#pragma once

#include <bit>
#include <cstdint>

#include "simd/lanes.h"

namespace fastseg {

inline int bit_length(uint64_t value) { return 64 - std::countl_zero(value); }

inline uint64_t swap_bytes(uint64_t word) { return __builtin_bswap64(word); }

inline uint64_t high_product(uint64_t a, uint64_t b) { return (__uint128_t(a) * b) >> 64; }

// Every bit of the result depends on every bit of both arguments.
inline uint64_t mix(uint64_t a, uint64_t b) {
    __uint128_t product = __uint128_t(a ^ 0x9e3779b97f4a7c15) * (b ^ 0xc2b2ae3d27d4eb4f);
    return uint64_t(product) ^ uint64_t(product >> 64);
}

// A quicker mix of one word, which vectorises. No two words give one result, and its top bits
// depend on all of the word.
inline uint64_t scramble(uint64_t word) {
    word = (word ^ word >> 32) * 0x9e3779b97f4a7c15;
    return (word ^ word >> 29) * 0xc2b2ae3d27d4eb4f;
}

// A bit for each of 64 words that is 0.
inline uint64_t zero_bits(const uint64_t* words) {
    using V = Vector<int64_t>;
    uint64_t bits = 0;
#pragma GCC unroll 32
    for (int at = 0; at < 64; at += lanes_of<V>) {
        bits |= uint64_t(zero_lanes(load<V>(words + at))) << at;
    }
    return bits;
}

}  // namespace fastseg
