// Integer operations that Cython has no name for.
#pragma once

#include <bit>
#include <cstdint>

namespace fastseg {

inline int bit_length(uint64_t value) { return 64 - std::countl_zero(value); }

inline uint64_t high_product(uint64_t a, uint64_t b) { return (__uint128_t(a) * b) >> 64; }

// Every bit of the result depends on every bit of both arguments.
inline uint64_t mix(uint64_t a, uint64_t b) {
    __uint128_t product = __uint128_t(a ^ 0x9e3779b97f4a7c15) * (b ^ 0xc2b2ae3d27d4eb4f);
    return uint64_t(product) ^ uint64_t(product >> 64);
}

}  // namespace fastseg
