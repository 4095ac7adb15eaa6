// Choosing some of a vector's lanes. AVX-512 has a register for that, with a bit per lane, and the
// other levels use a second vector.
//
// A `count` of first lanes may be anything within four full vectors' worth of 0. Its mask is read
// from a table, so it needs no clamping.
#pragma once

#include "lanes.h"

namespace fastseg {

template <class V>
WORD V blend(Bits<V> mask, V where_set, V elsewhere) {
    return V((Bits<V>(where_set) & mask) | (Bits<V>(elsewhere) & ~mask));
}

// All ones in the first `count` lanes.
template <class V>
WORD Bits<V> first_lanes(int64_t count) {
    struct Edge {
        int8_t bytes[9 * VECTOR_BYTES] = {};
        constexpr Edge() {
            for (int at = 0; at < 4 * VECTOR_BYTES; at++) {
                bytes[at] = -1;
            }
        }
    };
    alignas(64) static constexpr Edge edge;
    return load<Bits<V>>(beyond(edge.bytes, 4 * VECTOR_BYTES - count * sizeof(Element<V>)));
}

// `load_split` and `store_split`, below, take a full vector in two parts: its first `bytes` are
// those of the vector at `lower`, and the others those at `upper`. They touch no other memory.
// `bytes` must pass `can_split_at`, unless the two addresses are equal and it makes no difference.

#if defined(__AVX512F__)

// Lanes of 4 or 8 bytes are masked as 4-byte words, and narrower ones as bytes.
template <class V>
constexpr bool is_by_words = sizeof(Element<V>) >= 4;

// A bit for each word or byte of the first `count` lanes.
template <class V>
WORD auto first_bits(int64_t count) {
    using Mask = std::conditional_t<is_by_words<V>, uint16_t, uint64_t>;
    constexpr int BITS = 8 * sizeof(Mask);
    struct Edge {
        Mask masks[9 * BITS] = {};
        constexpr Edge() {
            for (int at = 4 * BITS + 1; at < 9 * BITS; at++) {
                masks[at] = masks[at - 1] << 1 | 1;
            }
        }
    };
    static constexpr Edge edge;
    return edge.masks[4 * BITS + count * int(sizeof(Element<V>) * BITS / 64)];
}

// The instruction for V's size and kind of mask. The shortest touches the fewest cache lines.
#define OF_KIND(V, name, ...) (is_by_words<V> ? name##32(__VA_ARGS__) : name##8(__VA_ARGS__))
#define MASKED(V, name, ...)                             \
    if constexpr (sizeof(V) == 64) {                     \
        return OF_KIND(V, _mm512_##name, __VA_ARGS__);   \
    } else if constexpr (sizeof(V) == 32) {              \
        return OF_KIND(V, _mm256_##name, __VA_ARGS__);   \
    } else {                                             \
        return OF_KIND(V, _mm_##name, __VA_ARGS__);      \
    }

template <class V>
constexpr bool has_masked_load = lanes_of<V> > 1;

// The first `count` lanes, and zeros for the others, which need not be readable.
template <class V>
WORD V load_masked(const char* from, int64_t count) {
    auto whole = [&] { MASKED(V, maskz_loadu_epi, first_bits<V>(count), from) }();
    return load<V>(&whole);
}

// Store the first `count` lanes, which are fewer than all.
template <class V>
WORD void store_masked(char* to, V value, int64_t count) {
    Vector<long long, (sizeof(V) < 16 ? 2 : sizeof(V) / 8)> whole = {};
    store(&whole, value);
    MASKED(V, mask_storeu_epi, to, first_bits<V>(count), whole)
}

#undef MASKED
#undef OF_KIND

WORD bool can_split_at(int64_t bytes) { return bytes % 4 == 0; }

template <class V>
WORD V load_split(const char* lower, const char* upper, int64_t bytes) {
    const uint16_t first = (1 << bytes / 4) - 1;
    return V(_mm512_mask_loadu_epi32(_mm512_maskz_loadu_epi32(~first, upper), first, lower));
}

template <class V>
WORD void store_split(char* lower, char* upper, int64_t bytes, V value) {
    const uint16_t first = (1 << bytes / 4) - 1;
    _mm512_mask_storeu_epi32(upper, ~first, __m512i(value));
    _mm512_mask_storeu_epi32(lower, first, __m512i(value));
}

#else

WORD bool can_split_at(int64_t bytes) { return bytes == VECTOR_BYTES / 2; }

template <class V>
WORD V load_split(const char* lower, const char* upper, int64_t) {
#if defined(__AVX2__)
    return V(_mm256_set_m128(load<__m128>(upper + 16), load<__m128>(lower)));
#else
    __builtin_unreachable();
#endif
}

template <class V>
WORD void store_split(char* lower, char* upper, int64_t, V value) {
    store(lower, half_of<0>(value));
    store(upper + sizeof(V) / 2, half_of<1>(value));
}

template <class V>
constexpr bool has_masked_load =
    VECTOR_BYTES > 16 && lanes_of<V> > 1 && sizeof(Element<V>) >= 4 && sizeof(V) >= 16;

template <class V>
WORD V load_masked(const char* from, int64_t count) {
#if defined(__AVX2__)
    auto words = reinterpret_cast<const float*>(from);
    if constexpr (sizeof(V) == 16) {
        return V(_mm_maskload_ps(words, __m128i(first_lanes<V>(count))));
    } else {
        return V(_mm256_maskload_ps(words, __m256i(first_lanes<V>(count))));
    }
#else
    __builtin_unreachable();
#endif
}

// AVX2's masked store is slow on some processors.
template <class V>
WORD void store_masked(char* to, V value, int64_t count) {
    int64_t bytes = count * sizeof(Element<V>);
    if constexpr (sizeof(V) == 32 && sizeof(Element<V>) >= 4) {
        // By way of memory, the second part would wait for a store that it only partly overlaps.
        using Words = Vector<int32_t, 8>;
        if (bytes >= 16) {
            Words from = (lane_numbers<Words>() + int32_t(bytes / 4 - 4)) & 7;
            store(to, half_of<0>(value));
            return store(to + bytes - 16, half_of<0>(shuffled(Words(value), from)));
        }
        return store_masked(to, half_of<0>(value), count);
    }
    copy_few_bytes<sizeof value>(to, reinterpret_cast<const char*>(&value), bytes);
}

#endif

template <class V>
WORD V first_lanes_or(int64_t count, V first, V rest) {
#if defined(__AVX512F__)
    // A mask of this size, read as a vector, would nearly always span two cache lines.
    if constexpr (sizeof(V) == 64 && std::is_same_v<Element<V>, float>) {
        return _mm512_mask_blend_ps(first_bits<V>(count), rest, first);
    } else if constexpr (sizeof(V) == 64 && is_by_words<V>) {
        return V(_mm512_mask_blend_epi32(first_bits<V>(count), __m512i(rest), __m512i(first)));
    }
#endif
    return blend(first_lanes<V>(count), first, rest);
}

// For lanes of 4 or 8 bytes: a bit for each true one.
template <class Mask>
WORD uint32_t mask_bits(Mask mask) {
    constexpr bool narrow = sizeof(Element<Mask>) == 4;
#if defined(__AVX512F__)
    return narrow ? _mm512_movepi32_mask(__m512i(mask)) : _mm512_movepi64_mask(__m512i(mask));
#elif defined(__AVX2__)
    return narrow ? _mm256_movemask_ps(__m256(mask)) : _mm256_movemask_pd(__m256d(mask));
#elif defined(__SSE2__)
    return narrow ? _mm_movemask_ps(__m128(mask)) : _mm_movemask_pd(__m128d(mask));
#else
    return sum_of_lanes(mask & (splat<Mask>(1) << lane_numbers<Mask>()));
#endif
}

// The next two are `mask_bits` of a comparison of integers, which GCC would pass through a vector.

template <class V>
WORD uint32_t zero_lanes(V value) {
#if defined(__AVX512F__)
    auto bits = __m512i(value);
    return lanes_of<V> == 16 ? _mm512_testn_epi32_mask(bits, bits)
                             : _mm512_testn_epi64_mask(bits, bits);
#else
    return mask_bits(value == 0);
#endif
}

// For 8 or 16 lanes: store a bit for each that is not 0.
template <class V>
WORD void store_nonzero_lanes(char* to, V value) {
#if defined(__AVX512F__)
    auto bits = __m512i(value);
    if constexpr (lanes_of<V> == 16) {
        store(to, uint16_t(_mm512_test_epi32_mask(bits, bits)));
    } else {
        store(to, uint8_t(_mm512_test_epi64_mask(bits, bits)));
    }
#endif
}

// Those from 0 to `limit - 1`.
WORD uint32_t lanes_within(Vector<int32_t> value, int32_t limit) {
#if defined(__AVX512F__)
    return _mm512_cmplt_epu32_mask(__m512i(value), __m512i(splat<Vector<int32_t>>(limit)));
#else
    return mask_bits((value ^ INT32_MIN) < (limit ^ INT32_MIN));
#endif
}

}  // namespace fastseg
