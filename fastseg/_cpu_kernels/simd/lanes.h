// Vector operations over GCC's vector extensions. Those not marked "Vector:" also take scalars, so
// that a formula is written once for registers and for single totals.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#if defined(__SSE2__)
// GCC 12 warns about the deliberately undefined vectors in its own AVX-512 intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

// WORD marks a small function that must be inlined.
// An unoptimised build folds no constants, so inlining would only multiply its size.
#ifdef __OPTIMIZE__
#define WORD inline __attribute__((always_inline))
#else
#define WORD inline
#endif

namespace fastseg {

#if defined(__AVX512F__)
constexpr int VECTOR_BYTES = 64;
#define FULL_WIDTH(name) _mm512_##name
#elif defined(__AVX2__)
constexpr int VECTOR_BYTES = 32;
#define FULL_WIDTH(name) _mm256_##name
#else
constexpr int VECTOR_BYTES = 16;
#endif

constexpr bool HAS_FUSED_MULTIPLY_ADD = VECTOR_BYTES > 16;

// Cython has no other way to align to a cache line. A vector stored across two takes twice as long.
struct alignas(64) Line {
    char bytes[64];
};

struct float16 {
    uint16_t bits;
};

struct bfloat16 {
    uint16_t bits;
};

template <class T>
constexpr bool is_half = std::is_same_v<T, float16> || std::is_same_v<T, bfloat16>;

template <class T, int N>
struct VectorOf {
    typedef T type __attribute__((vector_size(N * sizeof(T))));
};

template <class T>
struct VectorOf<T, 1> {
    typedef T type;
};

template <class T, int N = VECTOR_BYTES / sizeof(T)>
using Vector = typename VectorOf<T, N>::type;

template <class V, class = void>
struct ElementOf {
    typedef V type;
};

template <class V>
struct ElementOf<V, std::void_t<decltype(std::declval<V>()[0])>> {
    typedef std::decay_t<decltype(std::declval<V>()[0])> type;
};

template <class V>
using Element = typename ElementOf<V>::type;

template <class V>
constexpr int lanes_of = sizeof(V) / sizeof(Element<V>);

// As many lanes as V has, of another type.
template <class T, class V>
using Like = Vector<T, lanes_of<V>>;

template <int Bytes>
using Signed = std::conditional_t<
    Bytes == 1, int8_t,
    std::conditional_t<Bytes == 2, int16_t, std::conditional_t<Bytes == 4, int32_t, int64_t>>>;

// Signed integers with V's layout.
template <class V>
using Bits = Like<Signed<sizeof(Element<V>)>, V>;

template <class V>
WORD V load(const void* from) {
    V value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class V>
WORD void store(void* to, V value) {
    std::memcpy(to, &value, sizeof value);
}

template <class To, class From>
WORD To bit_cast(From value) {
    static_assert(sizeof(To) == sizeof(From));
    return load<To>(&value);
}

template <class V, class Number>
WORD V splat(Number value) {
    if constexpr (lanes_of<V> == 1) {
        return V(value);
    } else {
        return Element<V>(value) - V{};
    }
}

template <class V>
WORD Element<V> lane(V value, int index) {
    if constexpr (lanes_of<V> == 1) {
        return value;
    } else {
        return value[index];
    }
}

template <class V, class Function, int... Lane>
WORD V build(Function value_of, std::integer_sequence<int, Lane...>) {
    return V{value_of(Lane)...};
}

template <class V, class Function>
WORD V build(Function value_of) {
    return build<V>(value_of, std::make_integer_sequence<int, lanes_of<V>>{});
}

// A plain loop would do, but this is sure to be unrolled, which keeps arrays in registers.
template <int Count, class Body>
WORD void repeat(Body body) {
    if constexpr (Count) {
        repeat<Count - 1>(body);
        body(Count - 1);
    }
}

// 0, 1, 2, ...
template <class V>
WORD V lane_numbers() {
    return build<V>([](int index) { return Element<V>(index); });
}

// Vector: `First`, `First + Step`, ... of the lanes of `a` and then `b`.
template <int First, int Step, class V, int... Lane>
WORD auto pick_lanes(V a, V b, std::integer_sequence<int, Lane...>) {
    if constexpr (sizeof...(Lane) == 1) {
        return a[First];
    } else {
        return __builtin_shufflevector(a, b, (First + Step * Lane)...);
    }
}

// Vector: its lower (0) or upper (1) half.
template <int Which, class V>
WORD auto half_of(V value) {
    constexpr int HALF = lanes_of<V> / 2;
#if defined(__AVX2__)
    if constexpr (Which == 1 && sizeof(V) == 32) {
        // GCC would permute the whole vector, which some processors do slowly.
        return bit_cast<Vector<Element<V>, HALF>>(_mm256_extractf128_ps(__m256(value), 1));
    }
#endif
    return pick_lanes<Which * HALF, 1>(value, value, std::make_integer_sequence<int, HALF>{});
}

// Vector: one of twice the size, whose upper half is zeros.
template <class V>
WORD auto with_zeros(V value) {
    return pick_lanes<0, 1>(value, V{}, std::make_integer_sequence<int, 2 * lanes_of<V>>{});
}

// Vector: the even (0) or odd (1) lanes of `a`, and then those of `b`.
template <int Which, class V>
WORD V alternate_lanes(V a, V b) {
    return pick_lanes<Which, 2>(a, b, std::make_integer_sequence<int, lanes_of<V>>{});
}

// Vector: lane k is `value[from[k]]`.
template <class V>
WORD V shuffled(V value, Bits<V> from) {
#ifdef __clang__
    return build<V>([&](int k) { return value[from[k]]; });
#else
    return __builtin_shuffle(value, from);
#endif
}

// It gives `b` if either is NaN. On x86, a vector of floats then raises the INVALID flag.
template <class V>
WORD V larger(V a, V b) {
    // A compiler may not find these instructions, if one side is a constant.
#define LARGER(T, bytes, instruction)                                \
    if constexpr (std::is_same_v<V, Vector<T, bytes / sizeof(T)>>) { \
        return instruction(a, b);                                    \
    }
#if defined(__SSE2__)
    LARGER(float, 16, _mm_max_ps)
    LARGER(double, 16, _mm_max_pd)
#endif
#if defined(__AVX2__)
    LARGER(float, 32, _mm256_max_ps)
    LARGER(double, 32, _mm256_max_pd)
#endif
#if defined(__AVX512F__)
    LARGER(float, 64, _mm512_max_ps)
    LARGER(double, 64, _mm512_max_pd)
#endif
#undef LARGER
    return a > b ? a : b;
}

// Vector: all ones in the lanes where either is NaN.
template <class V>
WORD Bits<V> is_either_nan(V a, V b) {
#if defined(__AVX2__) && !defined(__AVX512F__)
    if constexpr (std::is_same_v<V, Vector<float>>) {
        return Bits<V>(_mm256_cmp_ps(a, b, _CMP_UNORD_Q));
    } else if constexpr (std::is_same_v<V, Vector<double>>) {
        return Bits<V>(_mm256_cmp_pd(a, b, _CMP_UNORD_Q));
    }
#endif
    return (a != a) | (b != b);
}

template <class V>
WORD V multiply_add(V a, V b, V c) {
#ifdef FULL_WIDTH
    if constexpr (std::is_same_v<V, Vector<float>>) {
        return FULL_WIDTH(fmadd_ps)(a, b, c);
    } else if constexpr (std::is_same_v<V, Vector<double>>) {
        return FULL_WIDTH(fmadd_pd)(a, b, c);
    }
#endif
    return a * b + c;
}

// Vector: the sum and the largest of its lanes.
template <class V>
WORD Element<V> sum_of_lanes(V value) {
    if constexpr (lanes_of<V> == 1) {
        return value;
    } else {
        return sum_of_lanes(half_of<0>(value) + half_of<1>(value));
    }
}

template <class V>
WORD Element<V> largest_lane(V value) {
    if constexpr (lanes_of<V> == 1) {
        return value;
    } else {
        return largest_lane(larger(half_of<0>(value), half_of<1>(value)));
    }
}

WORD void prefetch(const void* address) {
    __builtin_prefetch(address);
    asm volatile("");  // or GCC drops the calls of any function that does nothing but prefetch
}

// An address that may lie outside its array, as long as it is not read or written there.
WORD const char* beyond(const void* address, int64_t bytes) {
    return reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(address) + bytes);
}

// How far ahead an input is prefetched: about what a core reads while one line comes from memory.
// Twice as much slows data that is already in the core's cache.
constexpr int BYTES_AHEAD = 4096;
// The same for what is being written, where the lines beyond may be another thread's.
constexpr int WRITTEN_BYTES_AHEAD = 1024;

// Prefetch for a loop that is at `address`, and advances by a constant `step`.
WORD void prefetch_stream(const void* address, int64_t step, int64_t ahead = BYTES_AHEAD) {
#pragma GCC unroll 8
    for (int64_t at = 0; at < step; at += 64) {
        prefetch(beyond(address, ahead + at));
    }
}

WORD void prefetch_span(const char* first, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += 64) {
        prefetch(beyond(first, at));
    }
}

// Two overlapping moves cover any size from one to two units, with no loop and no call.
template <class Unit>
WORD void copy_ends(char* to, const char* from, int64_t bytes) {
    store(to, load<Unit>(from));
    store(to + bytes - sizeof(Unit), load<Unit>(from + bytes - sizeof(Unit)));
}

// Copy fewer bytes than `Bound`.
template <int Bound = VECTOR_BYTES>
WORD void copy_few_bytes(char* to, const char* from, int64_t bytes) {
    if (Bound > 32 && bytes >= 32) {
        copy_ends<Vector<char, 32>>(to, from, bytes);
    } else if (Bound > 16 && bytes >= 16) {
        copy_ends<Vector<char, 16>>(to, from, bytes);
    } else if (Bound > 8 && bytes >= 8) {
        copy_ends<uint64_t>(to, from, bytes);
    } else if (Bound > 4 && bytes >= 4) {
        copy_ends<uint32_t>(to, from, bytes);
    } else if (Bound > 2 && bytes >= 2) {
        copy_ends<uint16_t>(to, from, bytes);
    } else if (bytes) {
        *to = *from;
    }
}

// memcpy for rows of one size: its branches are then predicted, and it beats the call.
WORD void copy_bytes(char* to, const char* from, int64_t bytes) {
    // Nearly every store of 64 bytes would span two cache lines.
    constexpr int STEP = VECTOR_BYTES < 32 ? VECTOR_BYTES : 32;
    using Whole = Vector<char, STEP>;
    if (bytes < STEP) {
        copy_few_bytes<STEP>(to, from, bytes);
    } else if (bytes > 2048) {
        std::memcpy(to, from, bytes);
    } else {
        for (int64_t at = 0; at < bytes - STEP; at += STEP) {
            store(to + at, load<Whole>(from + at));
            asm("");  // or the compiler makes the loop a call again
        }
        store(to + bytes - STEP, load<Whole>(from + bytes - STEP));
    }
}

// `copy_bytes`, but a single move if the size is a small constant.
WORD void copy_row(char* to, const char* from, int64_t bytes) {
    if (__builtin_constant_p(bytes)) {
        std::memcpy(to, from, bytes);
    } else {
        copy_bytes(to, from, bytes);
    }
}

// `copy_row`, but with no branch or loop for a row of one to two words. The word's size is a
// constant: 8, 16 or 32, or else 0 for a row of any size.
WORD void copy_row(char* to, const char* from, int64_t bytes, int word) {
    switch (word) {
        case 8: return copy_ends<uint64_t>(to, from, bytes);
        case 16: return copy_ends<Vector<char, 16>>(to, from, bytes);
        case 32: return copy_ends<Vector<char, 32>>(to, from, bytes);
        default: return copy_row(to, from, bytes);
    }
}

// Store a vector at an aligned address, bypassing the cache, so the line is not read first.
template <class V>
WORD void stream(void* to, V value) {
#define STREAM(Whole, instruction)                                           \
    if constexpr (sizeof(V) == sizeof(Whole)) {                              \
        return instruction(static_cast<Whole*>(to), bit_cast<Whole>(value)); \
    }
#if defined(__AVX512F__)
    STREAM(__m512i, _mm512_stream_si512)
#endif
#if defined(__AVX2__)
    STREAM(__m256i, _mm256_stream_si256)
#elif defined(__SSE2__)
    STREAM(__m128i, _mm_stream_si128)
#endif
#undef STREAM
    store(to, value);
}

// Copy whole lines of `to`, bypassing the cache.
WORD void stream_lines(char* to, const char* from, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += 64) {
        prefetch_stream(from + at, 64);
#pragma GCC unroll 4
        for (int part = 0; part < 64; part += VECTOR_BYTES) {
            stream(to + at + part, load<Vector<char>>(from + at + part));
        }
    }
}

// memcpy that bypasses the cache for whole lines.
inline void stream_bytes(char* to, const char* from, int64_t bytes) {
    int64_t head = -reinterpret_cast<uintptr_t>(to) % 64;
    head = head < bytes ? head : bytes;
    const int64_t tail = head + (bytes - head) / 64 * 64;
    copy_bytes(to, from, head);
    stream_lines(to + head, from + head, tail - head);
    copy_bytes(to + tail, from + tail, bytes - tail);
}

// Repeat a vector's worth of `pattern`, whose period divides `bytes`. Streams must be aligned.
WORD void fill_bytes(char* to, const char* pattern, int64_t bytes, bool streams) {
    if (bytes < VECTOR_BYTES) {
        return copy_few_bytes(to, pattern, bytes);
    }
    auto whole = load<Vector<char>>(pattern);
    for (int64_t at = 0; at < bytes - VECTOR_BYTES; at += VECTOR_BYTES) {
        streams ? stream(to + at, whole) : store(to + at, whole);
    }
    char* last = to + bytes - VECTOR_BYTES;
    streams ? stream(last, whole) : store(last, whole);
}

// Streaming only part of a cache line is slow, so a short unaligned copy is not streamed.
WORD void move_bytes(char* to, const char* from, int64_t bytes, bool streams) {
    if (streams && (reinterpret_cast<uintptr_t>(to) | bytes) % 64 == 0) {
        stream_lines(to, from, bytes);
    } else if (streams && bytes >= 512) {
        stream_bytes(to, from, bytes);
    } else {
        copy_bytes(to, from, bytes);
    }
}

}  // namespace fastseg
