// The words of strips.h, and those for rows that all start equally far into an aligned vector.
//
// A load that spans two cache lines takes twice as long, and NumPy's arrays start 16 bytes into a
// line. So such a row is *turned*: it is loaded from the aligned vectors that it lies in, and its
// two ends share the first. Each column still has a lane of its own, so no bits change.
//
//     memory    . a b c | d e f g | h . . .
//     strip     h a b c   d e f g
#pragma once

#include "strips.h"

namespace fastseg {

template <class Op, class T>
struct Turned : Strips<Op, T> {
    using Base = Strips<Op, T>;
    using typename Base::V;
    using Base::N, Base::strip, Base::dials;
    using Base::first_of_strip, Base::place_in_strip, Base::divided, Base::step_unweighted;

    bool are_alike;
    int64_t shift;  // in bytes; 0 for rows that are not turned
    int64_t wrap;   // in bytes, from a turned row's first vector to the one with its end

    // Other folds would gain too, but each adds much code.
    static constexpr bool may_turn() { return Base::may_gather && Base::is_sum; }

    // Return the shift. The words below take rows that are so many bytes early.
    WORD int64_t turn_for(const char* first_row, int64_t stride, int64_t columns) {
        const int64_t row_bytes = columns * sizeof(T);
        are_alike = may_turn() && (stride | row_bytes) % VECTOR_BYTES == 0;
        shift = are_alike ? reinterpret_cast<uintptr_t>(first_row) % VECTOR_BYTES : 0;
        shift = can_split_at(shift) ? shift : 0;
        wrap = shift ? row_bytes : 0;
        return shift;
    }

    WORD void prefetch_turned_strip(int count, int64_t columns, const char* row) {
        Base::prefetch_strip(count, columns + shift / sizeof(T), row);
    }

    WORD void step_turned_strip(int count, int64_t columns, const char* row) {
        if constexpr (may_turn()) {
            first_of_strip(count, [&](int k) {
                V x = k ? load<V>(place_in_strip(k, count, columns, row))
                        : load_split<V>(row + wrap, row, shift);
                step_unweighted(strip[k], x, V{});
            });
        }
    }

    // Before a strip is written, whether or not it is turned: its lanes may keep different NaNs.
    WORD void settle_nans(int count) {
        if constexpr (may_turn()) {
            if (are_alike) {
                first_of_strip(count, [&](int k) { strip[k][0] = with_one_nan(strip[k][0]); });
            }
        }
    }

    WORD void write_turned_strip(int count, int64_t columns, char* out, int64_t members) {
        if constexpr (may_turn()) {
            out = const_cast<char*>(beyond(out, -shift));
            first_of_strip(count, [&](int k) {
                V result = divided(Op::plain(strip[k][0], dials), members);
                k ? store(place_in_strip(k, count, columns, out), result)
                  : store_split(out + wrap, out, shift, result);
            });
        }
    }
};

}  // namespace fastseg
