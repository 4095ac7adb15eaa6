// Finishing a vector of columns at once, for folds that have an `outcome`.
//
// Their totals are kept here as vectors of float64, part by part: for two parts and four lanes,
// a0 a1 a2 a3, b0 b1 b2 b3, and then the same for the next four columns.
#pragma once

#include "folds.h"

namespace fastseg {

template <class Op>
struct Outcomes {
    using Doubles = Vector<double>;
    static constexpr int N = lanes_of<Doubles>;
    static constexpr int parts = Op::parts;

    // Store one vector's state as totals.
    template <class V>
    static WORD void widen(const V* state, double* totals) {
        repeat<parts>([&](int part) {
            double* to = totals + part * N;
            if constexpr (std::is_same_v<V, Doubles>) {
                store(to, state[part]);
            } else {
                store(to, convert<double>(half_of<0>(state[part])));
                store(to + parts * N, convert<double>(half_of<1>(state[part])));
            }
        });
    }

    static __attribute__((noinline)) void merge(double* totals, const double* later,
                                                int64_t count) {
        for (int64_t at = 0; at < count * parts; at += N * parts) {
            Doubles total[parts];
            Doubles other[parts];
            load_parts(totals + at, total);
            load_parts(later + at, other);
            Op::merge(total, other);
            std::memcpy(totals + at, total, sizeof total);
        }
    }

    // Finish `count` totals, into contiguous rows of floats from `column` on. Those from `half` on,
    // which is a multiple of N, go `overlap` columns earlier.
    static WORD void write(const double* totals, const Recipe& recipe, Destination to,
                           int64_t column, int64_t count, int64_t half, int64_t overlap) {
        for (int64_t k = 0; k < count; k += N) {
            column -= k == half ? overlap : 0;
            Doubles total[parts];
            load_parts(totals + k * parts, total);
            write_lanes(Op::outcome(total, recipe), recipe, to, column + k, count - k);
        }
    }

private:
    static WORD void load_parts(const double* from, Doubles* total) {
        repeat<parts>([&](int part) { total[part] = load<Doubles>(from + part * N); });
    }

    static WORD void write_lanes(Outcome<Doubles> outcome, const Recipe& recipe, Destination to,
                                 int64_t column, int64_t count) {
        auto write_wide = [&](char* row, bool is_double, Doubles value) {
            is_double ? store_first(row + column * 8, value, count)
                      : store_first(row + column * 4, convert<float>(value), count);
        };
        if (to.side) {
            write_wide(to.side, to.side_is_double, outcome.side);
        }
        count = count < N ? count : N;
        if (recipe.out_size > 2 && !(mask_bits(outcome.members == 0) & ((1 << count) - 1))) {
            return write_wide(to.out, recipe.out_size == 8, outcome.value);
        }
        for (int k = 0; k < count; k++) {
            char* out = to.out + (column + k) * recipe.out_size;
            const char* empty = to.empty + (k & 1) * recipe.out_size;
            outcome.members[k] ? write_real(recipe, out, outcome.value[k])
                               : write_empty(recipe, out, empty);
        }
    }
};

}  // namespace fastseg
