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

// Copy the units of `Size` bytes whose bits are set, and touch no others.
template <int Size>
void copy_chosen(uint64_t chosen, void* to, const void* from, unsigned bytes) {
    for (unsigned at = 0; at < bytes; at += Size, chosen >>= 1) {
        if (chosen & 1) {
            std::memcpy(static_cast<char*>(to) + at, static_cast<const char*>(from) + at, Size);
        }
    }
}

template <class Whole, int Size>
Whole load_chosen(uint64_t chosen, const void* from) {
    Whole whole = {};
    copy_chosen<Size>(chosen, &whole, from, sizeof whole);
    return whole;
}

inline __m512i load_words_over(__m512i whole, uint16_t chosen, const void* from) {
    copy_chosen<4>(chosen, &whole, from, sizeof whole);
    return whole;
}

template <class Whole, int Size>
void store_chosen(void* to, uint64_t chosen, Whole whole) {
    copy_chosen<Size>(chosen, to, &whole, sizeof whole);
}

template <class Whole>
Whole blend_words(uint16_t chosen, Whole elsewhere, Whole where_set) {
    copy_chosen<4>(chosen, &elsewhere, &where_set, sizeof elsewhere);
    return elsewhere;
}

inline __m512 with_piece(__m512 whole, __m128 piece, int which) {
    std::memcpy(reinterpret_cast<char*>(&whole) + 16 * which, &piece, 16);
    return whole;
}

inline __m128 piece_of(__m512 whole, int which) {
    return _mm_loadu_ps(reinterpret_cast<float*>(&whole) + 4 * which);
}

inline void stream(__m512i* to, __m512i value) {
    if (reinterpret_cast<uintptr_t>(to) % 64) {
        __builtin_trap();
    }
    std::memcpy(to, &value, 64);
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
#define _mm_maskz_loadu_epi8 shim::load_chosen<__m128i, 1>
#define _mm_maskz_loadu_epi32 shim::load_chosen<__m128i, 4>
#define _mm256_maskz_loadu_epi8 shim::load_chosen<__m256i, 1>
#define _mm256_maskz_loadu_epi32 shim::load_chosen<__m256i, 4>
#define _mm512_maskz_loadu_epi8 shim::load_chosen<__m512i, 1>
#define _mm512_maskz_loadu_epi32 shim::load_chosen<__m512i, 4>
#define _mm512_mask_loadu_epi32 shim::load_words_over
#define _mm_mask_storeu_epi8 shim::store_chosen<__m128i, 1>
#define _mm_mask_storeu_epi32 shim::store_chosen<__m128i, 4>
#define _mm256_mask_storeu_epi8 shim::store_chosen<__m256i, 1>
#define _mm256_mask_storeu_epi32 shim::store_chosen<__m256i, 4>
#define _mm512_mask_storeu_epi8 shim::store_chosen<__m512i, 1>
#define _mm512_mask_storeu_epi32 shim::store_chosen<__m512i, 4>
#undef _mm512_mask_blend_ps
#undef _mm512_mask_blend_epi32
#undef _mm512_cmplt_epu32_mask
#define _mm512_mask_blend_ps shim::blend_words<__m512>
#define _mm512_mask_blend_epi32 shim::blend_words<__m512i>
#define _mm512_cmplt_epu32_mask(a, b) shim::signs<__v16si>(__m512i(__v16su(a) < __v16su(b)))
#define _mm512_test_epi32_mask(a, b) ~_mm512_testn_epi32_mask(a, b)
#define _mm512_test_epi64_mask(a, b) ~_mm512_testn_epi64_mask(a, b)
#define _mm512_testn_epi32_mask(a, b) shim::signs<__v16si>(__m512i(__v16si((a) & (b)) == 0))
#define _mm512_testn_epi64_mask(a, b) shim::signs<__v8di>(__m512i(((a) & (b)) == 0))
#undef _mm512_insertf32x4
#undef _mm512_extractf32x4_ps
#define _mm512_insertf32x4 shim::with_piece
#define _mm512_extractf32x4_ps shim::piece_of
#define _mm512_castps128_ps512(piece) shim::with_piece(__m512{}, piece, 0)
#define _mm512_stream_si512 shim::stream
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
