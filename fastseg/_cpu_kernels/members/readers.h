// Reading gathered rows where they lie, for the loops that stage nothing.
#pragma once

#include "simd/convert.h"
#include "simd/floats.h"

namespace fastseg {

// Reads an array of T that ends at `limit`, as vectors of Work.
template <class T, class Work>
struct Reader {
    using V = Vector<Work>;
    const char* limit;

    // The first `count` values from `column` on, and zeros after them.
    WORD Floats<Work> at(const char* row, int64_t column, int64_t count) const {
        if constexpr (sizeof(T) > sizeof(Work)) {
            __builtin_trap();  // Cython compiles every pair of types, though this one has no use
        } else {
            return {read<V>(row, column, count)};
        }
    }

    // `x` less the same values, rounded only after the subtraction. T is double.
    WORD Floats<Work> below(Floats<Work> x, const char* row, int64_t column, int64_t count) const {
        using Wide = Vector<double>;
        if constexpr (std::is_same_v<Work, double>) {
            return x - at(row, column, count);
        } else {
            constexpr int HALF = lanes_of<Wide>;
            Wide lower = convert<double>(half_of<0>(x.value)) - read<Wide>(row, column, count);
            Wide upper = convert<double>(half_of<1>(x.value));
            upper -= read<Wide>(row, column + HALF, count - HALF);
            auto all = std::make_integer_sequence<int, 2 * HALF>{};
            return {pick_lanes<0, 1>(convert<float>(lower), convert<float>(upper), all)};
        }
    }

private:
    template <class U>
    WORD U read(const char* row, int64_t column, int64_t count) const {
        const char* first = beyond(row, column * sizeof(T));
        bool is_whole = __builtin_constant_p(count) && count >= lanes_of<U>;
        return is_whole ? load_as<T, U>(first) : load_first<T, U>(first, count, limit);
    }
};

// The processor follows longer rows by itself.
WORD void prefetch_two_rows(const char* first, const char* second, int64_t bytes) {
#pragma GCC unroll 16
    for (int at = 0; at < 1024; at += 64) {
        if (at >= bytes) {
            break;
        }
        prefetch(beyond(first, at));
        prefetch(beyond(second, at));
    }
    prefetch(beyond(first, bytes - 1));
    prefetch(beyond(second, bytes - 1));
}

// Lanes whose number has the bit `Gap` clear get two lanes of `a` added up, and the others of `b`.
template <int Gap, class V, int... Lane>
WORD V add_across(V a, V b, std::integer_sequence<int, Lane...>) {
    constexpr int N = lanes_of<V>;
    return __builtin_shufflevector(a, b, (Lane + (Lane & Gap ? N : 0))...) +
           __builtin_shufflevector(a, b, ((Lane ^ Gap) + (Lane & Gap ? N : 0))...);
}

template <class T, int Count>
WORD Floats<T> sums_of_vectors(const T* vectors) {
    constexpr int N = lanes_of<Vector<T>>;
    if constexpr (Count == 1) {
        return Floats<T>::at(vectors);
    } else {
        auto a = sums_of_vectors<T, Count / 2>(vectors).value;
        auto b = sums_of_vectors<T, Count / 2>(vectors + Count / 2 * N).value;
        return {add_across<Count / 2>(a, b, std::make_integer_sequence<int, N>{})};
    }
}

// Write the sum of each vector's lanes, for as many vectors as one has lanes.
template <class T>
WORD void add_up_vectors(const T* vectors, T* sums) {
    sums_of_vectors<T, lanes_of<Vector<T>>>(vectors).put(sums);
}

}  // namespace fastseg
