// The words of walking.pxi. Their `vectors` and `size` are constants.
#pragma once

#include "running.h"

namespace fastseg {

template <class Op, class T>
struct Walking : Running<Op, T> {
    using Base = Running<Op, T>;
    using typename Base::V, typename Base::Wide;
    using Base::N, Base::strip, Base::held, Base::first_of_strip, Base::divided;

    V block[4];  // rows side by side, as states

    // Rows one by one. The last of a row's vectors ends with the row, and may overlap another.

    // Step the strip, or else the held one.
    WORD void step_row(bool is_held, int vectors, const char* row, int64_t bytes) {
        first_of_strip(vectors, [&](int k) {
            V x = load<V>(row + place_in_row(k, vectors, bytes));
            if (is_held) {
                Base::step_unweighted(held[k], x, V{});
            } else {
                Base::step_unweighted(strip[k], x, V{});
            }
        });
    }

    WORD void write_row(int vectors, char* out, int64_t bytes, int64_t members) {
        if (Base::divides()) {
            const T divisor = divisor_for<T>(Base::finish, members);
            first_of_strip(vectors, [&](int k) { strip[k][0] /= divisor; });
        }
        first_of_strip(vectors, [&](int k) {
            store(out + place_in_row(k, vectors, bytes), plain(strip[k][0]));
        });
    }

    // For float32 sums: add what `save_strip` has saved to the strip.
    WORD void add_saved(int vectors, const char* totals) {
        if constexpr (Base::widens_plainly) {
            first_of_strip(vectors, [&](int k) {
                strip[k][0] += convert<T>(load<Like<Wide, V>>(totals + k * N * sizeof(Wide)));
            });
        }
    }

    // Blocks of two or four vectors, with rows of `size` bytes.

    WORD void load_block(const char* rows) {
        repeat<4>([&](int k) { block[k] = plain(load<V>(rows + k * sizeof(V))); });
    }

    // Return whether the indices are all below `rows`.
    template <class Index>
    WORD bool gather_block(int vectors, int size, const char* table, int64_t rows,
                           const Index* indices) {
        return gather_part(0, size, table, rows, indices) &&
               gather_part(1, size, table, rows, indices) &&
               (vectors == 2 || (gather_part(2, size, table, rows, indices) &&
                                 gather_part(3, size, table, rows, indices)));
    }

    // Step the first vector of the strip with the block's first `count` lanes, and clear those.
    WORD void step_start_of_block(int vectors, int64_t count) {
        V nothing;
        Op::start(&nothing);
        step_merged(vectors, [&](int k) {
            V first = first_lanes_or(count - k * N, block[k], nothing);
            block[k] = first_lanes_or(count - k * N, nothing, block[k]);
            return first;
        });
    }

    WORD void step_block(int vectors) {
        step_merged(vectors, [&](int k) { return block[k]; });
    }

    // Merge the rows that lie side by side in the first vector, and write the result.
    WORD void write_merged_row(int size, char* out, int64_t members) {
        using Half = Vector<T, N / 2>;
        using Words = Vector<int32_t, 4>;
        Half row = joined<Op>(half_of<0>(strip[0][0]), half_of<1>(strip[0][0]));
        if (size <= 8) {
            row = joined<Op>(row, Half(shuffled(Words(row), Words{2, 3, 0, 1})));
        }
        if (size == 4) {
            row = joined<Op>(row, Half(shuffled(Words(row), Words{1, 0, 3, 2})));
        }
        store_within(out, divided(plain(row), members), size);
    }

private:
    static WORD int64_t place_in_row(int k, int vectors, int64_t bytes) {
        return k && k == vectors - 1 ? bytes - sizeof(V) : k * sizeof(V);
    }

    template <class Any>
    WORD Any plain(Any state) {
        return Op::plain(state, Dials<Any>{splat<Any>(Base::wide_dials.order)});
    }

    template <class Index>
    WORD bool gather_part(int k, int size, const char* table, int64_t rows, const Index* indices) {
        auto gather = [&]<class Row>(Row) {
            return gather_rows<Row>(table, rows, indices + k * sizeof(V) / size, &block[k]);
        };
        const bool are_good = size == 4   ? gather(float{})
                              : size == 8 ? gather(double{})
                                          : gather(Vector<float, 4>{});
        block[k] = plain(block[k]);
        return are_good;
    }

    template <class PartAt>
    WORD void step_merged(int vectors, PartAt part) {
        V merged = joined<Op>(part(0), part(1));
        if (vectors == 4) {
            merged = joined<Op>(merged, joined<Op>(part(2), part(3)));
        }
        Op::merge(strip[0], &merged);
    }
};

}  // namespace fastseg
