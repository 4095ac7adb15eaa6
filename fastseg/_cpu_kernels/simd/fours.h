// Four vectors, one from each of four rows, as a value that Cython can compute with.
//
// The four hide each other's waits, and share the shuffles that merge their lanes.
#pragma once

#include "floats.h"
#include "squares.h"

namespace fastseg {

template <class T>
struct Fours {
    using V = Vector<T>;
    using One = Floats<T>;
    One row[4];

    template <class RowAt>
    static WORD Fours made(RowAt row_at) {
        return {row_at(0), row_at(1), row_at(2), row_at(3)};
    }

    static WORD int64_t lanes() { return One::lanes(); }
    static WORD Fours all(T number) { return made([&](int) { return One::all(number); }); }
    static WORD Fours each(const T* numbers) {
        return made([&](int k) { return One::all(numbers[k]); });
    }
    static WORD Fours at(const T* from, int64_t width) {
        return made([&](int k) { return One::at(from + k * width); });
    }

    WORD void put(T* to, int64_t width) const {
        repeat<4>([&](int k) { row[k].put(to + k * width); });
    }

    // One number per row.
    WORD void put_sums(T* to) const {
        put_merged(to, [](auto a, auto b) { return a + b; });
    }
    WORD void put_largest(T* to) const {
        put_merged(to, [](auto a, auto b) { return larger(a, b); });
    }

    // These are as in `Floats`.
    WORD Fours operator+(Fours b) const { return made([&](int k) { return row[k] + b.row[k]; }); }
    WORD Fours operator-(Fours b) const { return made([&](int k) { return row[k] - b.row[k]; }); }
    WORD Fours operator*(Fours b) const { return made([&](int k) { return row[k] * b.row[k]; }); }
    WORD Fours max(Fours b) const { return made([&](int k) { return row[k].max(b.row[k]); }); }
    WORD Fours times_plus(Fours factor, Fours term) const {
        return made([&](int k) { return row[k].times_plus(factor.row[k], term.row[k]); });
    }
    WORD Fours where_unequal(Fours a, Fours b) const {
        return made([&](int k) { return row[k].where_unequal(a.row[k], b.row[k]); });
    }
    WORD Fours first_or(int64_t count, Fours rest) const {
        return made([&](int k) { return row[k].first_or(count, rest.row[k]); });
    }

private:
    // Each step is one of a transposition, and merges the two lines that it gives.
    template <class Merge>
    WORD void put_merged(T* to, Merge merge) const {
        auto step = [&](V a, V b) {
            constexpr auto lanes = std::make_integer_sequence<int, lanes_of<V>>{};
            return merge(interleaved<0>(a, b, lanes), interleaved<1>(a, b, lanes));
        };
        auto line = [&](int k) { return row[k].value; };
        if constexpr (SIDE<T> == 4) {
            store(to, merged_squares(step(step(line(0), line(2)), step(line(1), line(3))), merge));
        } else {
            store(to, merged_squares(step(line(0), line(1)), merge));
            store(to + 2, merged_squares(step(line(2), line(3)), merge));
        }
    }

    template <class Any, class Merge>
    static WORD auto merged_squares(Any value, Merge merge) {
        if constexpr (sizeof(Any) == 16) {
            return value;
        } else {
            return merged_squares(merge(half_of<0>(value), half_of<1>(value)), merge);
        }
    }
};

}  // namespace fastseg
