// Comparing and moving ids and rows, one vector at a time.
#pragma once

#include <bit>

#include "convert.h"

namespace fastseg {

// Another thread may be changing the ids, so the value that is checked must be the one used.
// A volatile load would do, but GCC gives its address instructions of its own. The value is widened
// as it is loaded, for the same reason.
template <class T>
WORD auto read_once(const T* address) {
    static_assert(std::is_integral_v<T> && sizeof(T) <= 8);
    std::conditional_t<sizeof(T) == 8, T, int64_t> value = *address;
    asm volatile("" : "+r"(value));
    return value;
}

template <class T, int N>
WORD Vector<T, N> read_lanes_once(const void* from) {
    typedef T Unaligned __attribute__((vector_size(N * sizeof(T)), aligned(1)));
    return Vector<T, N>(*static_cast<const volatile Unaligned*>(from));
}

// Write the address of each index's row, or row 0's for one outside [0, limit). Return whether all
// are inside.
template <class Id>
WORD bool find_rows(const Id* indices, int64_t count, int64_t limit, const char* table,
                    int64_t stride, const char** rows) {
    bool are_inside = true;
    int64_t k = 0;
#ifdef FULL_WIDTH
    using V = Vector<int64_t>;
    using Words = Vector<long long>;
    V outside = {};
    // The quick multiplication takes 32 bits of each side.
    int64_t stop = limit <= INT32_MAX && stride == int32_t(stride) ? count : 0;
    for (; k + lanes_of<V> <= stop; k += lanes_of<V>) {
        prefetch_stream(indices + k, 1, 2 * BYTES_AHEAD);
        V index = convert<int64_t>(read_lanes_once<Id, lanes_of<V>>(indices + k));
        outside |= index | (limit - 1 - index);
        V offset = V(FULL_WIDTH(mul_epi32)(Words(index), Words(splat<V>(stride))));
        store(rows + k, offset + reinterpret_cast<intptr_t>(table));
    }
    if (mask_bits(outside)) {
        k = 0;
    }
#endif
    for (; k < count; k++) {
        int64_t index = read_once(indices + k);
        bool is_inside = uint64_t(index) < uint64_t(limit);
        are_inside &= is_inside;
        rows[k] = table + (is_inside ? index : 0) * stride;
    }
    return are_inside;
}

// Copies ids, with `limit` in place of those outside [0, limit), and notes any that is too large.
template <class Id, class Clean>
struct Cleaner {
    // Narrowing takes shuffles, which are slow across more than 16 bytes.
    static constexpr bool narrows = sizeof(Id) > sizeof(Clean);
    static constexpr int N = (narrows ? 16 : VECTOR_BYTES) / sizeof(Clean);
    using V = Vector<Clean, N>;
    using Unsigned = Vector<std::make_unsigned_t<Clean>, N>;
    Clean limit;
    V largest;

    WORD void start(int64_t given) {
        limit = given;
        largest = splat<V>(-1);
    }

    WORD void clean_sixteen(const Id* ids, Clean* to) {
        repeat<16 / N>([&](int k) {
            V value = read(ids + k * N);
            Unsigned outside = splat<Unsigned>(limit);
            largest = larger(largest, value);
            store(to + k * N, Unsigned(value) < outside ? Unsigned(value) : outside);
        });
    }

    WORD void clean_one(const Id* id, Clean* to) {
        int64_t value = read_once(id);
        largest = value >= limit ? splat<V>(limit) : largest;
        *to = value < 0 || value >= limit ? limit : value;
    }

    WORD bool are_valid() const { return largest_lane(largest) < limit; }

private:
    // An id that does not fit becomes -1, or the largest that does.
    static WORD V read(const Id* ids) {
        if constexpr (narrows) {
            V earlier = read_lanes_once<Clean, N>(ids);
            V later = read_lanes_once<Clean, N>(ids + N / 2);
            V low = alternate_lanes<0>(earlier, later);
            V high = alternate_lanes<1>(earlier, later);
            V overflows = (high != 0) | (low < 0);
            return ((low | overflows) & INT32_MAX) | high >> 31;
        } else {
            return convert<Clean>(read_lanes_once<Id, N>(ids));
        }
    }
};

// The empty statement keeps this a branch, which the compiler might turn into selects.
WORD bool is_rare(bool condition) {
    if (__builtin_expect(condition, 0)) {
        asm volatile("");
        return true;
    }
    return false;
}

// The same value. The compiler can't reuse its multiples from earlier code, so needn't spill them.
WORD int64_t unshared(int64_t value) {
    asm("" : "+r"(value));
    return value;
}

// `inside` if `place` is less than `count`, and otherwise `outside`; with no branch on that.
WORD const char* if_before(int64_t place, int64_t count, const char* inside, const char* outside) {
#if defined(__x86_64__)
    // From a run of plain conditions on one count, GCC makes branches.
    asm("cmp %2, %1; cmovle %3, %0" : "+r"(inside) : "r"(count), "re"(place), "r"(outside) : "cc");
    return inside;
#else
    return place < count ? inside : outside;
#endif
}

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
        prefetch_stream(to + at, 64);
    }
    for (; at < count; at++) {
        to[at] = base + values[at];
    }
}

// How many of `count` bytes equal `value`. They must be fewer than 256 vectors.
WORD int64_t count_equal_bytes(const uint8_t* bytes, int64_t count, uint8_t value) {
    using V = Vector<uint8_t>;
    V found[4] = {};
    int64_t at = 0;
    for (; at + 4 * VECTOR_BYTES <= count; at += 4 * VECTOR_BYTES) {
        repeat<4>([&](int k) {
            found[k] = load<V>(bytes + at + k * VECTOR_BYTES) == value ? found[k] + 1 : found[k];
        });
    }
    auto pairs = Vector<uint16_t>(found[0] + found[1] + found[2] + found[3]);
    int64_t total = sum_of_lanes((pairs & 255) + (pairs >> 8));
    for (; at < count; at++) {
        total += bytes[at] == value;
    }
    return total;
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

#if defined(__AVX2__) && !defined(__AVX512F__)
// Fill a vector with a table's `Row`s, from place `First` on. Return false at a bad index. A row of
// 4 or 8 bytes is loaded into every place and then blended, as more units can blend than shuffle.
template <class Row, int First = 0, class Index, class V>
WORD bool gather_rows(const char* table, int64_t rows, const Index* indices, V* gathered) {
    constexpr int WORDS = sizeof(Row) / 4;
    const int64_t index = read_once(indices + First);
    if (is_rare(uint64_t(index) >= uint64_t(rows))) {
        return false;
    }
    const Row row = load<Row>(table + index * sizeof(Row));
    __m256 filled;
    if constexpr (WORDS == 4) {
        filled = _mm256_set_m128(__m128(row), First ? __m128(half_of<0>(*gathered)) : __m128(row));
    } else {
        filled = __m256(splat<Vector<Row>>(row));
        if (First) {
            filled = _mm256_blend_ps(__m256(*gathered), filled, (2 * WORDS - 1) << First * WORDS);
        }
    }
    asm volatile("" : "+x"(filled));  // or GCC checks all the indices first, and spills them
    *gathered = V(filled);
    if constexpr ((First + 1) * sizeof(Row) < sizeof(V)) {
        return gather_rows<Row, First + 1>(table, rows, indices, gathered);
    }
    return true;
}
#endif

// Splits a vector of 4- or 8-byte items in two by their labels, with one instruction per side.
template <class Item>
struct Splitter {
#if defined(__AVX2__)
    static constexpr int N = sizeof(Item) < 4 ? 0 : VECTOR_BYTES / sizeof(Item);
#else
    static constexpr int N = 0;
#endif

    // 0 where there is no such instruction.
    static WORD int64_t lanes() { return N; }

    // A bit for each of the next labels that is not 0.
    static WORD uint32_t nonzero(const uint8_t* labels) {
        if constexpr (N) {
            using V = Vector<Signed<sizeof(Item)>>;
            return zero_lanes(load_as<uint8_t, V>(labels)) ^ ((1u << N) - 1);
        }
        return 0;
    }

    // Store the chosen items at the front of a whole vector.
    static WORD void compress(const Item* items, uint32_t chosen, Item* to) {
#if defined(__AVX512F__)
        if constexpr (N == 16) {
            store(to, _mm512_maskz_compress_epi32(chosen, load<__m512i>(items)));
        } else if constexpr (N == 8) {
            store(to, _mm512_maskz_compress_epi64(chosen, load<__m512i>(items)));
        }
#elif defined(__AVX2__)
        if constexpr (N) {
            static constexpr Orders orders;
            auto order = load_as<uint8_t, Vector<int32_t>>(orders.words[chosen]);
            store(to, _mm256_permutevar8x32_epi32(load<__m256i>(items), __m256i(order)));
        }
#endif
    }

private:
    // For each set of chosen items, their 4-byte words in order.
    struct Orders {
        uint8_t words[1 << N][8] = {};
        constexpr Orders() {
            for (int chosen = 0; chosen < 1 << N; chosen++) {
                for (int word = 0, filled = 0; word < 8; word++) {
                    if (chosen >> (word * N / 8) & 1) {
                        words[chosen][filled++] = word;
                    }
                }
            }
        }
    };
};

// Keep the items whose id is from `first` to `first + size - 1`, in order, and give each a cell:
// its id less `first`. Return how many there are. Both outputs need room for `count`.
// `items` is an array, or else an int32: the first of consecutive numbers, which are the items.
// It raises `largest_id` to the largest of all the ids, by which the caller finds bad ones.
template <class Source, class Item>
WORD int64_t keep_range(const int32_t* ids, Source items, int64_t count, int32_t first,
                        int32_t size, int32_t* largest_id, int32_t* cells, Item* kept) {
    constexpr bool are_numbers = std::is_integral_v<Source>;
    using V = Vector<int32_t>;
    using Cells = Splitter<int32_t>;
    using Items = Splitter<Item>;
    V largest = splat<V>(*largest_id);
    V numbers = lane_numbers<V>();
    int64_t filled = 0;
    int64_t k = 0;
    for (; Cells::N && k + Cells::N <= count; k += Cells::N) {
        prefetch(beyond(ids + k, 4 * BYTES_AHEAD));
        V id = read_lanes_once<int32_t, lanes_of<V>>(ids + k);
        V cell = id - first;
        uint32_t chosen = lanes_within(cell, size);
        largest = larger(largest, id);
        Cells::compress(reinterpret_cast<int32_t*>(&cell), chosen, cells + filled);
        if constexpr (are_numbers) {
            V own = numbers + items;
            Cells::compress(reinterpret_cast<int32_t*>(&own), chosen, kept + filled);
            filled += count_bits(chosen);
            numbers += Cells::N;
        } else {
            prefetch(beyond(items + k, 4 * BYTES_AHEAD));
            repeat<sizeof(Item) / 4>([&](int part) {
                uint32_t own = (chosen >> part * Items::N) % (1u << Items::N);
                Items::compress(items + k + part * Items::N, own, kept + filled);
                filled += count_bits(own);
            });
        }
    }
    *largest_id = largest_lane(largest);
    for (; k < count; k++) {
        int32_t id = read_once(ids + k);
        *largest_id = larger(*largest_id, id);
        cells[filled] = id - first;
        if constexpr (are_numbers) {
            kept[filled] = items + k;
        } else {
            kept[filled] = items[k];
        }
        filled += uint32_t(id - first) < uint32_t(size);
    }
    return filled;
}

}  // namespace fastseg
