// Checking and moving ids and rows, one vector at a time.
#pragma once

#include "changes.h"

namespace fastseg {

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
        prefetch_stream(indices + k, 1);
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
        prefetch(beyond(ids + k, BYTES_AHEAD));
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
            prefetch(beyond(items + k, BYTES_AHEAD));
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
