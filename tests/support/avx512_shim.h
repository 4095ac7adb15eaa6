// The AVX-512 intrinsics that the kernels use, in plain C++. With `-include` of this file, the
// source for that level compiles with its 64-byte vectors, and runs on a processor with AVX2.
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstring>

namespace shim {

// Make the lanes of a 64-byte result from the leading lanes of `source`.
template <class Result, class To, class From, class Source, class Function>
Result map(Source source, Function function) {
    constexpr int lanes = 64 / sizeof(To);
    static_assert(lanes * sizeof(From) <= sizeof(Source));
    From from[lanes];
    To to[lanes];
    Result result;
    std::memcpy(from, &source, sizeof from);
    for (int lane = 0; lane < lanes; lane++) {
        to[lane] = function(from[lane]);
    }
    std::memcpy(&result, to, sizeof result);
    return result;
}

template <class Result, class To, class From, class Source>
Result widen(Source source) {
    return map<Result, To, From>(source, [](From value) { return To(value); });
}

inline __m512 from_halves(__m256i bits) {
    return map<__m512, float, uint16_t>(bits, [](uint16_t half) { return _cvtsh_ss(half); });
}

template <int Rounding>
__m256i to_halves(__m512 value) {
    __v16hu bits;
    for (int lane = 0; lane < 16; lane++) {
        bits[lane] = _cvtss_sh(value[lane], Rounding);
    }
    return __m256i(bits);
}

inline __m512 multiply_add(__m512 a, __m512 b, __m512 c) {
    for (int lane = 0; lane < 16; lane++) {
        c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
    }
    return c;
}

inline __m512d multiply_add(__m512d a, __m512d b, __m512d c) {
    for (int lane = 0; lane < 8; lane++) {
        c[lane] = __builtin_fma(a[lane], b[lane], c[lane]);
    }
    return c;
}

template <class Lanes>
uint32_t signs(__m512i source) {
    Lanes lanes = Lanes(source);
    uint32_t bits = 0;
    for (unsigned lane = 0; lane < 64 / sizeof lanes[0]; lane++) {
        bits |= uint32_t(lanes[lane] < 0) << lane;
    }
    return bits;
}

template <class Lanes>
__m512i compress(uint32_t chosen, __m512i source) {
    Lanes lanes = Lanes(source);
    Lanes packed = {};
    for (unsigned lane = 0, filled = 0; lane < 64 / sizeof lanes[0]; lane++) {
        if (chosen >> lane & 1) {
            packed[filled++] = lanes[lane];
        }
    }
    return __m512i(packed);
}

inline __m512 load_chosen(uint32_t chosen, const float* from) {
    __m512 lanes = {};
    for (int lane = 0; lane < 16; lane++) {
        if (chosen >> lane & 1) {
            std::memcpy(reinterpret_cast<float*>(&lanes) + lane, from + lane, sizeof(float));
        }
    }
    return lanes;
}

}  // namespace shim

#define __AVX512F__ 1

#undef _mm512_cvtps_ph  // a macro in GCC without optimisation, and in clang
#define _mm512_cvtps_ph(value, rounding) shim::to_halves<rounding>(value)
#define _mm512_cvtph_ps shim::from_halves
#define _mm512_fmadd_ps shim::multiply_add
#define _mm512_fmadd_pd shim::multiply_add
#define _mm512_max_ps(a, b) ((a) > (b) ? (a) : (b))
#define _mm512_max_pd(a, b) ((a) > (b) ? (a) : (b))
#define _mm512_mul_epi32(a, b) (((a) << 32 >> 32) * ((b) << 32 >> 32))
#define _mm512_maskz_loadu_ps shim::load_chosen
#define _mm512_movepi32_mask shim::signs<__v16si>
#define _mm512_movepi64_mask shim::signs<__v8di>
#define _mm512_maskz_compress_epi32 shim::compress<__v16si>
#define _mm512_maskz_compress_epi64 shim::compress<__v8di>
#define _mm512_cvtps_pd shim::widen<__m512d, double, float, __m256>
#define _mm512_cvtepi8_epi32 shim::widen<__m512i, int32_t, int8_t, __m128i>
#define _mm512_cvtepu8_epi32 shim::widen<__m512i, int32_t, uint8_t, __m128i>
#define _mm512_cvtepi8_epi64 shim::widen<__m512i, int64_t, int8_t, __m128i>
#define _mm512_cvtepu8_epi64 shim::widen<__m512i, int64_t, uint8_t, __m128i>
#define _mm512_cvtepi16_epi32 shim::widen<__m512i, int32_t, int16_t, __m256i>
#define _mm512_cvtepu16_epi32 shim::widen<__m512i, int32_t, uint16_t, __m256i>
#define _mm512_cvtepi16_epi64 shim::widen<__m512i, int64_t, int16_t, __m128i>
#define _mm512_cvtepu16_epi64 shim::widen<__m512i, int64_t, uint16_t, __m128i>
#define _mm512_cvtepi32_epi64 shim::widen<__m512i, int64_t, int32_t, __m256i>
#define _mm512_cvtepu32_epi64 shim::widen<__m512i, int64_t, uint32_t, __m256i>
