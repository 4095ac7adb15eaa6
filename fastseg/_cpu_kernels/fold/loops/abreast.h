// Plain folds of very short segments, each in a lane of its own, for packed rows of 4 or 8 bytes.
//
// A step loads 16 bytes of each segment and transposes them, so that a vector has one row of each.
// The lanes whose segment has ended are masked. For segments of 2, 0, 3 and 1 rows:
//
//     loaded   a0 a1 c0 c1        transposed   a0 .  c0 d0
//              c0 c1 c2 d0                     a1 .  c1 .
//              c0 c1 c2 d0                     .  .  c2 .
//              d0 ?  ?  ?                      .  .  .  .
#pragma once

#include "folds.h"
#include "simd/squares.h"

namespace fastseg {

template <class Op, class T, int Width>
struct Abreast {
    using V = Vector<T>;
    using Row = std::conditional_t<Width * sizeof(T) == 4, float, double>;  // only to be moved
    using Words = Vector<int32_t>;
    static constexpr int SEGMENTS = lanes_of<Vector<Row>>;
    static constexpr int STEP = SIDE<Row>;
    static constexpr int MOST_ROWS = 4 * SEGMENTS;

    Dials<V> dials;
    Finish finish;
    V empty;

    // Write SEGMENTS segments, unless one has more than MOST_ROWS. It reads up to four vectors past
    // the last. It steps through `usual` rows even if it need not, to keep its branch predictable.
    WORD bool write(const char* data, const int64_t* offsets, int32_t usual, char* out) {
        if (offsets[SEGMENTS] - offsets[0] > SEGMENTS * MOST_ROWS) {
            return false;
        }
        const Words lengths = lengths_of(offsets);
        const Words stop = larger(lengths, splat<Words>(usual < MOST_ROWS ? usual : MOST_ROWS));
        if (mask_bits(stop > MOST_ROWS)) {
            return false;
        }
        V nothing;
        Op::start(&nothing);
        V state = nothing;
        Words row = {};
        prefetch_stream(data + offsets[0] * sizeof(Row), 2 * sizeof(V));
        do {
            Vector<Row> rows[STEP];
            repeat<STEP>([&](int k) {
                auto place = [&](int piece) { return offsets[piece * STEP + k] * sizeof(Row); };
                rows[k] = load_pieces<Row>([&](int piece) { return data + place(piece); });
            });
            transpose_squares(rows);
            repeat<STEP>([&](int k) {
                V alone = blend(Bits<V>(lengths > row), Op::plain(V(rows[k]), dials), nothing);
                Op::merge(&state, &alone);
                row += 1;
            });
            data += STEP * sizeof(Row);
        } while (mask_bits(stop > row));
        store(out, blend(Bits<V>(lengths > 0), result(state, lengths), empty));
        return true;
    }

private:
    // Each word of a segment's lane has its length.
    static WORD Words lengths_of(const int64_t* offsets) {
        using Longs = Vector<int64_t>;
        auto from = [&](int k) { return load<Longs>(offsets + k + 1) - load<Longs>(offsets + k); };
        if constexpr (sizeof(Row) == 8) {
            return Words(from(0) | from(0) << 32);
        } else {
            return alternate_lanes<0>(Words(from(0)), Words(from(SEGMENTS / 2)));
        }
    }

    WORD V result(V state, Words lengths) {
        if constexpr (std::is_same_v<Op, FloatSum<T>>) {
            if (finish != TOTAL) {
                V members;
                if constexpr (sizeof(T) == 4) {
                    members = convert<T>(lengths);
                } else {
                    members = to_double(Bits<V>(lengths) & INT32_MAX);
                }
                state /= divisors_for(finish, members);
            }
        }
        return Op::plain(state, dials);
    }
};

}  // namespace fastseg
