// Finding where ids change, and listing those places.
#pragma once

#include <bit>

#include "convert.h"
#include "hints.h"

namespace fastseg {

WORD int count_bits(uint64_t bits) { return __builtin_popcountll(bits); }

// Write `base` plus the index of each set bit, and return how many there are. It writes a constant
// `step` of them at a time, even past the last, since a branch per bit would often be mispredicted.
template <class Place>
WORD int list_bits(uint64_t bits, int32_t base, Place* list, int step = 6) {
    int count = count_bits(bits);
    do {
#pragma GCC unroll 8
        for (int k = 0; k < step; k++) {
            // As a plain store, GCC would take longer to join these into a vector.
            const_cast<volatile Place*>(list)[k] = base + std::countr_zero(bits);
            bits &= bits - 1;
        }
        list += step;
    } while (bits);
    return count;
}

// List the set bits of several words with no branch on them, which is quicker for more than two or
// three per word. It writes up to eight past the last.
WORD int64_t list_many_bits(const uint64_t* words, int64_t count, int16_t* list) {
    using V = Vector<int16_t, 8>;
    struct Places {
        alignas(V) int16_t of_byte[256][8] = {};
        constexpr Places() {
            for (int byte = 0; byte < 256; byte++) {
                for (int bit = 0, filled = 0; bit < 8; bit++) {
                    of_byte[byte][filled] = bit;
                    filled += byte >> bit & 1;
                }
            }
        }
    };
    static constexpr Places places;
    auto bytes = reinterpret_cast<const uint8_t*>(words);
    V first = {};
    int64_t listed = 0;
    for (int64_t word = 0; word < count; word++) {
        repeat<8>([&](int k) {
            int64_t byte = bytes[8 * word + k];
            store(list + listed, load<V>(places.of_byte[byte]) + first);
            listed += count_bits(byte);
            first += 8;
        });
    }
    return listed;
}

// Replace each value, none of which is negative, by the largest so far. It takes eight at a time,
// even past the last.
WORD void keep_running_largest(int16_t* values, int64_t count) {
    using V = Vector<int16_t, 8>;
    V carried = {};
    for (int64_t at = 0; at < count; at += 8) {
        V own = load<V>(values + at);
        own = larger(own, __builtin_shufflevector(own, V{}, 15, 0, 1, 2, 3, 4, 5, 6));
        own = larger(own, __builtin_shufflevector(own, V{}, 14, 15, 0, 1, 2, 3, 4, 5));
        own = larger(own, __builtin_shufflevector(own, V{}, 12, 13, 14, 15, 0, 1, 2, 3));
        store(values + at, larger(own, carried));
        carried = larger(carried, splat<V>(own[7]));
    }
}

WORD void widen_and_add(const int16_t* values, int64_t count, int64_t base, int64_t* to) {
    using V = Vector<int64_t>;
    int64_t at = 0;
    for (; at + 8 <= count; at += 8) {
        repeat<8 / lanes_of<V>>([&](int k) {
            int64_t own = at + k * lanes_of<V>;
            store(to + own, load_as<int16_t, V>(values + own) + base);
        });
        prefetch_stream(to + at, 64, WRITTEN_BYTES_AHEAD);
    }
    for (; at < count; at++) {
        to[at] = base + values[at];
    }
}

// Compares ids with those before them.
template <class Id>
struct Steps {
    using V = Vector<Id>;
    static constexpr int N = lanes_of<V>;
    V all_bits = {};  // of every difference so far

    // Write a bit for each of 64 ids that differs from the one before it.
    WORD void find_changes(const Id* ids, uint64_t* bits) {
#if defined(__AVX2__) && !defined(__AVX512F__)
        if constexpr (sizeof(Id) == 4) {
            *bits = ~(same_by_bytes(ids) | uint64_t(same_by_bytes(ids + 32)) << 32);
            return;
        }
#endif
        V earlier = splat<V>(ids[-1]);
        uint64_t same = 0;
#pragma GCC unroll 32
        for (int at = 0; at < 64; at += N) {
            V own = load<V>(ids + at);
            V step = own - before(earlier, own, ids + at);
            all_bits |= step;
            earlier = own;
            if constexpr (VECTOR_BYTES == 64) {
                store_nonzero_lanes(reinterpret_cast<char*>(bits) + at / 8, step);
            } else {
                same |= uint64_t(zero_lanes(step)) << at;
                *bits = ~same;
            }
        }
    }

    // Whether none of 64 ids does.
    static WORD bool are_all_zero(const Id* ids) {
        V first = splat<V>(ids[-1]);
        V differences = {};
        repeat<64 / N>([&](int k) { differences |= load<V>(ids + k * N) ^ first; });
        return zero_lanes(differences) == (1u << N) - 1;
    }

    // Whether one id does.
    WORD bool is_change(const Id* id) {
        Id step = id[0] - id[-1];
        all_bits |= step;
        return step;
    }

    // Whether each step so far has been from 0 up to, but not including, a power of two.
    WORD bool are_below(Id limit) const { return !mask_bits((all_bits & -limit) != 0); }

private:
    // The ids before those of `own`. Loading 64 bytes across two cache lines takes thrice as long.
    static WORD V before(V earlier, V own, const Id* place) {
        constexpr auto LANES = std::make_integer_sequence<int, lanes_of<V>>{};
        return VECTOR_BYTES == 64 ? pick_lanes<lanes_of<V> - 1, 1>(earlier, own, LANES)
                                  : load<V>(place - 1);
    }

#if defined(__AVX2__) && !defined(__AVX512F__)
    // A bit for each of 32 ids that equals the one before it. Narrowing the steps keeps large ones
    // large, and leaves a quarter as many to test.
    WORD uint32_t same_by_bytes(const Id* ids) {
        auto step = [&](int at) {
            V own = load<V>(ids + at) - load<V>(ids + at - 1);
            all_bits |= own;
            return __m256i(own);
        };
        __m256i earlier = _mm256_packs_epi32(step(0), step(8));
        __m256i later = _mm256_packs_epi32(step(16), step(24));
        __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
        __m256i mixed = _mm256_packs_epi16(earlier, later);
        auto steps = Vector<int8_t>(_mm256_permutevar8x32_epi32(mixed, order));
        return _mm256_movemask_epi8(__m256i(steps == 0));
    }
#endif
};

// A bit for each of `count` ids, a constant of up to 32, that differs from the one after it.
template <class Id>
WORD uint32_t ends_of_runs(const Id* ids, int count) {
    using V = Vector<Id>;
    uint32_t same = 0;
#pragma GCC unroll 8
    for (int at = 0; at < count; at += lanes_of<V>) {
        same |= mask_bits(load<V>(ids + at) == load<V>(ids + at + 1)) << at;
    }
    return same ^ (~0u >> (32 - count));
}

}  // namespace fastseg
