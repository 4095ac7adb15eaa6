// Conversions between the types that arrays store and those that kernels compute in.
#pragma once

#include "masks.h"

namespace fastseg {

template <class To, class V>
WORD Like<To, V> convert(V value) {
    using From = Element<V>;
    using Result = Like<To, V>;
    if constexpr (lanes_of<V> == 1) {
        return To(value);
    } else {
#ifdef __SSE2__
        if constexpr (std::is_same_v<V, Vector<float, 2>> && std::is_same_v<To, double>) {
            return _mm_cvtps_pd(__m128(Vector<double, 2>{bit_cast<double>(value)}));
        }
#endif
        // GCC 12 widens by halves, or lane by lane, unless it is given the instruction.
#ifdef __AVX512F__
        if constexpr (std::is_same_v<V, Vector<float, 4>> && std::is_same_v<To, double>) {
            return _mm256_cvtps_pd(value);
        }
#endif
#ifdef FULL_WIDTH
        if constexpr (sizeof(Result) == VECTOR_BYTES && sizeof(To) > sizeof(From)) {
            if constexpr (std::is_same_v<From, float>) {
                return FULL_WIDTH(cvtps_pd)(value);
            } else if constexpr (std::is_integral_v<To>) {
                Vector<long long, (sizeof(V) < 16 ? 2 : sizeof(V) / 8)> low = {};
                if constexpr (sizeof(V) < 16) {
                    low[0] = bit_cast<Signed<sizeof(V)>>(value);
                } else {
                    low = bit_cast<decltype(low)>(value);
                }
#define WIDEN(from, to)                                                    \
    if constexpr (sizeof(From) * 8 == from && sizeof(To) * 8 == to) {      \
        return Result(std::is_signed_v<From>                               \
                          ? FULL_WIDTH(cvtepi##from##_epi##to)(low)        \
                          : FULL_WIDTH(cvtepu##from##_epi##to)(low));      \
    }
                WIDEN(8, 32)
                WIDEN(8, 64)
                WIDEN(16, 32)
                WIDEN(16, 64)
                WIDEN(32, 64)
#undef WIDEN
            }
        }
#endif
        if constexpr (std::is_integral_v<To> && sizeof(From) > 2 * sizeof(To)) {
            return convert<To>(convert<Signed<sizeof(From) / 2>>(value));
        } else if constexpr (std::is_integral_v<To> && sizeof(To) > 2 * sizeof(From)) {
            return convert<To>(convert<Signed<sizeof(From) * 2>>(value));
        } else {
            return __builtin_convertvector(value, Result);
        }
    }
}

// Vector: for counts below 2**52. Only AVX-512 has an instruction that converts int64.
template <class V>
WORD Like<double, V> to_double(V counts) {
    return Like<double, V>(counts | bit_cast<int64_t>(0x1p52)) - 0x1p52;
}

template <class V>
WORD Like<float, V> from_float16(V bits) {
    using Floats = Like<float, V>;
    using Words = Like<uint32_t, V>;
#ifdef __F16C__
    if constexpr (lanes_of<V> == 1) {
        return _cvtsh_ss(bits);
    } else if constexpr (lanes_of<V> == 4) {
        return _mm_cvtph_ps(_mm_cvtsi64_si128(bit_cast<int64_t>(bits)));
    } else if constexpr (lanes_of<V> == 8) {
        return _mm256_cvtph_ps(__m128i(bits));
    } else if constexpr (lanes_of<V> == 16) {
        return _mm512_cvtph_ps(__m256i(bits));
    }
#endif
    Words wide = convert<uint32_t>(bits);
    Words magnitude = (wide & 0x7fff) << 13;
    // The product moves the exponent to float32's bias, and normalises subnormals on the way.
    Words finite = bit_cast<Words>(bit_cast<Floats>(magnitude) * 0x1p112f);
    Words value = magnitude >= (0x7c00u << 13) ? magnitude | 0x7f800000u : finite;
    return bit_cast<Floats>(value | (wide & 0x8000) << 16);
}

template <class V>
WORD Like<uint16_t, V> to_float16(V value) {
    using Words = Like<uint32_t, V>;
#ifdef __F16C__
    if constexpr (lanes_of<V> == 1) {
        return _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT);
    } else if constexpr (sizeof(V) == VECTOR_BYTES) {
        return Like<uint16_t, V>(FULL_WIDTH(cvtps_ph)(value, _MM_FROUND_TO_NEAREST_INT));
    } else if constexpr (2 * sizeof(V) == VECTOR_BYTES) {
        return half_of<0>(to_float16(with_zeros(value)));
    }
#endif
    Words bits = bit_cast<Words>(value);
    Words magnitude = bits & 0x7fffffffu;
    // Adding 0.5 leaves a subnormal's rounded bits at the bottom of the mantissa.
    Words subnormal = bit_cast<Words>(bit_cast<V>(magnitude) + 0.5f) - 0x3f000000u;
    Words normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    Words half = magnitude < (113u << 23) ? subnormal : normal;
    half = magnitude >= (143u << 23) ? splat<Words>(0x7c00) : half;
    half = magnitude > 0x7f800000u ? splat<Words>(0x7e00) : half;
    return convert<uint16_t>(half | (bits >> 16 & 0x8000));
}

template <class V>
WORD Like<uint16_t, V> to_bfloat16(V value) {
    using Words = Like<uint32_t, V>;
    Words bits = bit_cast<Words>(value);
    Words rounded = bits + 0x7fff + (bits >> 16 & 1);
    return convert<uint16_t>((value != value ? bits | 0x400000 : rounded) >> 16);
}

// Round to odd, so that a second rounding to a half gives what one rounding would have.
template <class V>
WORD Like<float, V> to_odd_float(V value) {
    using Words = Like<int32_t, V>;
    auto magnitude = [](V x) { return bit_cast<V>(bit_cast<Bits<V>>(x) & INT64_MAX); };
    const Like<float, V> rounded = convert<float>(value);
    const V kept = magnitude(convert<double>(rounded));
    const Words went_up = convert<int32_t>(kept > magnitude(value)) & 1;
    const Words went_down = convert<int32_t>(kept < magnitude(value)) & 1;
    return bit_cast<Like<float, V>>((bit_cast<Words>(rounded) - went_up) | went_up | went_down);
}

// The lanes of V as an array of T stores them.
template <class T, class V>
using Stored = Like<std::conditional_t<is_half<T>, uint16_t, T>, V>;

template <class T, class V>
WORD V from_stored(Stored<T, V> stored) {
    if constexpr (std::is_same_v<T, float16>) {
        return convert<Element<V>>(from_float16(stored));
    } else if constexpr (std::is_same_v<T, bfloat16>) {
        return convert<Element<V>>(bit_cast<Like<float, V>>(convert<uint32_t>(stored) << 16));
    } else {
        return convert<Element<V>>(stored);
    }
}

template <class T, class V>
WORD Stored<T, V> to_stored(V value) {
    if constexpr (is_half<T> && std::is_same_v<Element<V>, double>) {
        return to_stored<T>(to_odd_float(value));
    } else if constexpr (std::is_same_v<T, float16>) {
        return to_float16(value);
    } else if constexpr (std::is_same_v<T, bfloat16>) {
        return to_bfloat16(value);
    } else {
        return convert<T>(value);
    }
}

template <class T, class V>
WORD V load_as(const void* from) {
    return from_stored<T, V>(load<Stored<T, V>>(from));
}

// A load near the end of an array: what lies at or past `limit` reads as zero.
template <class Raw>
__attribute__((noinline, cold)) Raw load_before(const char* from, const char* limit) {
    Raw raw = {};
    if (from < limit) {
        std::memcpy(&raw, from, limit - from);
    }
    return raw;
}

// The first `count` values, and zeros after them. It reads nothing at or past `limit`.
template <class T, class V>
WORD V load_first(const char* from, int64_t count, const char* limit) {
    using Raw = Stored<T, V>;
    if (__builtin_constant_p(count) && count == lanes_of<V>) {
        return load_as<T, V>(from);
    }
    if constexpr (has_masked_load<Raw>) {
        return from_stored<T, V>(load_masked<Raw>(from, count));
    }
    bool fits = limit - from >= int64_t(sizeof(Raw));
    Raw raw = __builtin_expect(fits, 1) ? load<Raw>(from) : load_before<Raw>(from, limit);
    if constexpr (lanes_of<V> > 1) {
        raw = first_lanes_or(count, raw, Raw{});
    }
    return from_stored<T, V>(raw);
}

// Vector: the first `bytes`, a constant power of two from 4 up, and zeros after them.
template <class V>
WORD V load_within(const char* from, int bytes) {
    if constexpr (sizeof(V) > 16) {
        if (bytes < int(sizeof(V))) {
            return with_zeros(load_within<Vector<Element<V>, lanes_of<V> / 2>>(from, bytes));
        }
    } else if (bytes == 8) {
        return V(Vector<int64_t, 2>{load<int64_t>(from)});
    } else if (bytes == 4) {
        return V(Vector<int32_t, 4>{load<int32_t>(from)});
    }
    return load<V>(from);
}

template <class V>
WORD void store_within(char* to, V value, int bytes) {
    if constexpr (sizeof(V) > 16) {
        if (bytes < int(sizeof(V))) {
            return store_within(to, half_of<0>(value), bytes);
        }
    } else if (bytes == 8) {
        return store(to, Vector<int64_t, 2>(value)[0]);
    } else if (bytes == 4) {
        return store(to, Vector<int32_t, 4>(value)[0]);
    }
    store(to, value);
}

template <class T, class V>
WORD void store_as(void* to, V value) {
    store(to, to_stored<T>(value));
}

template <class V>
WORD void store_first(char* to, V value, int64_t count) {
    if (count >= lanes_of<V>) {
        store(to, value);
    } else {
        store_masked(to, value, count);
    }
}

// One vector of conversion between an array of T and a buffer of Work, either way.
template <class T, class Work>
struct Converter {
    using V = Vector<Work>;

    static WORD int64_t lanes() { return lanes_of<V>; }
    static WORD void widen(const T* from, Work* to) { store(to, load_as<T, V>(from)); }
    static WORD void widen_one(const T* from, Work* to) { *to = load_as<T, Work>(from); }
    static WORD void narrow(const Work* from, T* to) { store_as<T>(to, load<V>(from)); }
    static WORD void narrow_one(const Work* from, T* to) { store_as<T>(to, *from); }
};

}  // namespace fastseg
