// The words of in_place.pxi, for rows of cells that have the data's own type and no padding.
#pragma once

#include "along.h"

namespace fastseg {

template <class Op, class T>
struct InPlace : Along<Op, T> {
    using Base = Along<Op, T>;
    using typename Base::V;
    using Base::N, Base::is_extreme, Base::may_scatter_in_place;
    using Base::dials, Base::wide_dials, Base::empty, Base::finish;

    Vector<int32_t> stayed;  // lanes in which a step has left an extreme at its start
    Bits<V> block_members;
    Vector<int32_t> witnesses;  // for each 4-byte word, the one that shows if its row has members

    WORD void start_watching() { stayed = Vector<int32_t>{}; }

    WORD bool has_stayed_at_start() { return is_extreme && mask_bits(stayed); }

    // Step vectors of `size` bytes, a constant: those before `whole`, and then one at `last`.
    WORD void step_in_place(char* cells, const char* row, int size, int64_t whole, int64_t last) {
        if constexpr (may_scatter_in_place) {
            auto step_all = [&]<class Some>(Some) {
                // The last may overlap the one before it, so it is read before that is written.
                Some ending = stepped<Some>(cells + last, row + last, size);
                for (int64_t at = 0; at < whole; at += size) {
                    store_within(cells + at, stepped<Some>(cells + at, row + at, size), size);
                }
                store_within(cells + last, ending, size);
            };
            size == VECTOR_BYTES ? step_all(V{}) : step_all(Vector<T, N / 2>{});
        }
    }

    // A row's first column is its witness if rows fill a vector exactly. Else each is its own.
    WORD void choose_witnesses(int32_t row_words) {
        const auto words = lane_numbers<Vector<int32_t>>();
        const int32_t in_row = (row_words - 1) & -int32_t(sizeof(T) / 4);
        witnesses = VECTOR_BYTES / 4 % row_words ? words : words & ~in_row;
    }

    // For a block of as many rows as there are lanes.
    WORD void load_members(const uint8_t* marks, int one_member) {
        if constexpr (may_scatter_in_place) {
            block_members = load_as<uint8_t, Bits<V>>(marks) >> __builtin_ctz(one_member);
        }
    }

    // Finish a vector of that block's cells. `rows` has the row of each of its 4-byte words.
    WORD void finish_block_part(const char* cells, const int32_t* rows, bool divides, char* out) {
        if constexpr (may_scatter_in_place) {
            using Words = Vector<int32_t>;
            auto members = Bits<V>(shuffled(Words(block_members), load<Words>(rows)));
            V value = load<V>(cells);
            if constexpr (is_extreme) {
                members |= V(shuffled(Words(value), witnesses)) != lowest<T>();
                value = with_one_nan(Op::plain(value, dials));
            } else if (divides) {
                value /= divisors_for(finish, to_real(members));
            }
            store(out, members != 0 ? value : empty);
        }
    }

private:
    template <class Some>
    WORD Some stepped(const char* cells, const char* values, int size) {
        const Dials<Some> tuned = {splat<Some>(wide_dials.order)};
        Some state = load_within<Some>(cells, size);
        Op::step(&state, load_within<Some>(values, size), Some{}, Some{}, tuned);
        if constexpr (is_extreme && sizeof(Some) == VECTOR_BYTES) {
            stayed |= Vector<int32_t>(state == lowest<T>());
        } else if constexpr (is_extreme) {
            stayed |= Vector<int32_t>(with_zeros(state == lowest<T>()));
        }
        return state;
    }

    static WORD V to_real(Bits<V> counts) {
        if constexpr (sizeof(T) == 8) {
            return to_double(counts);
        } else {
            return convert<T>(counts);
        }
    }
};

}  // namespace fastseg
