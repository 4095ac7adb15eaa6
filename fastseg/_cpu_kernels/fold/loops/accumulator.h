// All that the Cython loops can do with one fold over one stored type: the words of walking.h,
// and those for its scalar total and for tables of such totals.
#pragma once

#include "walking.h"

namespace fastseg {

// The rows of a table that members are folded into: its totals, or its partial sums.
struct Cells {
    bool are_partial;
    char* first;
    int64_t row_bytes;
    int64_t width;
    const char* limit;  // of the data
    bool are_packed;    // whether rows follow each other, and a whole vector follows the last
    bool fetches_rows;
};

template <class Op>
struct Accumulator;

template <class T, template <class> class Kind>
struct Accumulator<Kind<T>> : Walking<Kind<T>, T> {
    using Op = Kind<T>;
    using Base = Walking<Op, T>;
    using typename Base::Narrow, typename Base::Wide, typename Base::V;
    using Base::N, Base::parts, Base::widens_plainly, Base::has_packed_loops;
    using Base::has_quick_shuffles, Base::total, Base::empty, Base::dials, Base::wide_dials;
    using Base::finish, Base::each_part, Base::divided, Base::save_lanes, Base::is_extreme;

    // Narrow integers are left out: with AVX-512, GCC 12 crashes on the masked widening of bytes.
    static constexpr bool can_count =
        std::is_same_v<Op, FloatSum<T>> || (std::is_same_v<Op, IntegerSum<T>> && sizeof(T) >= 4);

    // For the last vector of a row of cells: the lanes that have columns, and a 1 to count with.
    using Words = Vector<int64_t>;
    Words tail_mask;
    Words tail_count;

    // The scalar total.

    WORD void start_total() { Op::start(total); }

    WORD void load_total(const char* from) {
        each_part([&](int part) { total[part] = load<Wide>(from + part * sizeof(Wide)); });
    }

    // The same for one that is about to be written.
    WORD void load_last_total(const char* from) {
        load_total(from);
        if constexpr (Op::has_plain_result) {
            total[0] = with_one_nan(total[0]);
        }
    }

    WORD void save_total(char* to) {
        each_part([&](int part) { store(to + part * sizeof(Wide), total[part]); });
    }

    WORD void step_total(const char* value, const void* weight, int64_t position) {
        step_wide(total, value, weight, position);
    }

    WORD void merge_total(const char* from) {
        Wide other[parts];
        each_part([&](int part) { other[part] = load<Wide>(from + part * sizeof(Wide)); });
        Op::merge(total, other);
    }

    WORD void write_total_or(const char* empty, int64_t members, char* out) {
        if constexpr (Op::has_plain_result) {
            using Raw = Signed<sizeof(T)>;
            Wide result = divided(Op::plain(total[0], wide_dials), members);
            Raw bits = bit_cast<Raw>(to_stored<T>(result));
            Raw mask = -Raw(members > 0);
            store(out, Raw((bits & mask) | (load<Raw>(empty) & ~mask)));
        }
    }

    WORD void finish_total(const Recipe* recipe, int64_t count, Destination to) {
        double side = 0;
        if (!Op::finish(total, count, *recipe, to.out, side)) {
            write_empty(*recipe, to.out, to.empty);
        }
        if (parts > 1 && to.side) {
            to.side_is_double ? store(to.side, side) : store_as<float>(to.side, side);
        }
    }

    // Folding members into a table: an array of totals in memory.

    // Step a total in memory.
    WORD void step_cell(char* cell, const char* value, const void* weight, int64_t position) {
        step_wide(reinterpret_cast<Wide*>(cell), value, weight, position);
    }

    // For plain folds: the same for a segment's row of cells. It may fetch a later row meanwhile.
    WORD void step_cells(const Cells* cells, int64_t segment, const char* row, const void* weight,
                         const char* later) {
        char* own = cells->first + segment * cells->row_bytes;
        as_cells(cells->are_partial, [&]<class Cell>(Cell) {
            using Whole = Vector<Cell>;
            constexpr int STEP = lanes_of<Whole>;
            const int64_t last = last_column(cells);
            auto step = [&]<class Some>(Some x, int64_t column, int64_t count) {
                const char* values = row + column * sizeof(T);
                Some weights = Base::template weights_of<Some>(values, count, weight);
                Some state = load<Some>(own + column * sizeof(Cell));
                Op::step(&state, x, weights, Some{}, Dials<Some>{splat<Some>(wide_dials.order)});
                store(own + column * sizeof(Cell), state);
            };
            auto step_whole = [&](int64_t column) {
                step(load_as<T, Whole>(row + column * sizeof(T)), column, STEP);
            };
            auto step_last = [&]<class Some>(Some) {
                step(load_tail<Some>(cells, row + last * sizeof(T)), last, cells->width - last);
            };
            int64_t column = 0;
            for (; column + STEP < last; column += 2 * STEP) {
                if (cells->fetches_rows) {
                    prefetch_stream(later + column * sizeof(T), 2 * STEP * sizeof(T), 0);
                }
                step_whole(column);
                step_whole(column + STEP);
            }
            if (cells->fetches_rows) {
                prefetch_stream(later + column * sizeof(T), 2 * STEP * sizeof(T), 0);
            }
            if (!cells->are_packed) {  // no later row's prefetch covers this one's last line
                prefetch(beyond(later, cells->row_bytes / sizeof(Cell) * sizeof(T) - 1));
            }
            if (column < last) {
                step_whole(column);
            }
            if (cells->row_bytes >= VECTOR_BYTES) {
                step_last(Whole{});
            } else if (sizeof(Wide) == 4 && cells->row_bytes == 8) {
                step_pair(own, load_tail<Vector<Cell, 16 / sizeof(Cell)>>(cells, row));
            } else if (cells->row_bytes == 16) {
                step_last(Vector<Cell, 16 / sizeof(Cell)>{});
            } else if constexpr (VECTOR_BYTES > 32) {
                step_last(Vector<Cell, 32 / sizeof(Cell)>{});
            }
        });
    }

    // A mean's row of totals may count its members in the lane after its last column.
    static WORD bool counts_in_lane() { return can_count; }

    static WORD int64_t count_in(const char* lane) {
        if constexpr (can_count) {
            return load<Wide>(lane);
        }
        return 0;
    }

    static WORD void add_to_count(char* lane, int64_t members) {
        if constexpr (can_count) {
            store(lane, load<Wide>(lane) + Wide(members));
        }
    }

    // `step_unweighted_cell` for a column's total and its count, with one store.
    static WORD void step_counted_cell(char* cell, const char* value) {
        if constexpr (can_count) {
            using Pair = Vector<Wide, 2>;
            store(cell, load<Pair>(cell) + Pair{load_as<T, Wide>(value), 1});
        }
    }

    WORD void set_tail(const Cells* cells, bool counts) {
        if constexpr (can_count) {
            int64_t columns = cells->width - last_column(cells);
            auto lanes = lane_numbers<Words>();
            tail_mask = cells->are_partial ? Words(first_lanes<V>(columns)) : lanes < columns;
            tail_count = (lanes == (counts ? columns : -1)) & bit_cast<int64_t>(Wide(1));
        }
    }

    // As `save_strip`, for a row of partial sums in memory, whose totals have `bytes`.
    static WORD void save_partials(const char* partials, char* totals, int64_t bytes, bool fresh) {
        if constexpr (widens_plainly) {
            for (int64_t at = 0; at < bytes; at += VECTOR_BYTES) {
                save_lanes(load_as<Narrow, Vector<Wide>>(partials + at / 2), totals + at, fresh);
            }
        }
    }

    // The same, after which they start again. These rows need not be whole vectors.
    static __attribute__((noinline)) void move_partials(char* partials, char* totals, int64_t bytes,
                                                        bool fresh) {
        if constexpr (widens_plainly) {
            const int64_t whole = bytes & -VECTOR_BYTES;
            save_partials(partials, totals, whole, fresh);
            for (int64_t at = whole; at < bytes; at += sizeof(Wide)) {
                save_lanes(Wide(load<Narrow>(partials + at / 2)), totals + at, fresh);
            }
            std::memset(partials, 0, bytes / 2);
        }
    }

    // `step_cell` for a weight of 1. It passes on no NaN that is to be skipped, so needs no masks.
    WORD void step_unweighted_cell(char* cell, const char* value, int64_t position) {
        Wide x = load_as<T, Wide>(value);
        if constexpr (is_extreme && is_real<T>) {
            // In a vector's first lane, as the scalar step keeps NaN by way of integer registers.
            using First = Vector<Wide, 16 / sizeof(Wide)>;
            First state = {load<Wide>(cell)};
            Dials<First> tuned = {splat<First>(wide_dials.order)};
            Op::step(&state, First{x}, First{}, First{}, tuned);
            return store(cell, state[0]);
        }
        Dials<Wide> keeping_all = {wide_dials.order, Wide{}, wide_dials.squares};
        if (parts == 1 || __builtin_expect(x == x, 1) || wide_dials.skipna == Wide{}) {
            Op::step(reinterpret_cast<Wide*>(cell), x, Wide(1), at(position), keeping_all);
        }
    }

    // The same by the fold's quick step, if it has one. Return whether that took the member.
    WORD bool try_quick_step(char* cell, const char* value, int64_t position, bool is_far) {
        if constexpr (Op::has_quick_step) {
            return Op::try_quick_step(cell, load_as<T, Wide>(value), position, is_far, wide_dials);
        }
        return false;
    }

    static WORD bool steps_cells_together() { return has_packed_loops; }

    // For such folds: step a batch of cells with packed values, which share loads and conversions.
    template <int Count>
    WORD void step_cells_together(char* totals, const int64_t (&segments)[Count],
                                  const char* values, bool counts) {
        if constexpr (has_packed_loops) {
            using Some = Vector<Wide, 16 / sizeof(Wide)>;
            constexpr int STEP = lanes_of<Some>;
            const Dials<Some> tuned = {splat<Some>(wide_dials.order)};
            Some x = {};
            repeat<Count>([&](int k) {
                const int place = k % STEP;
                Wide* cell = reinterpret_cast<Wide*>(totals) + segments[k] * (1 + counts);
                if (!place) {
                    x = Op::plain(load_as<T, Some>(values + k * sizeof(T)), tuned);
                }
                if constexpr (is_extreme) {
                    Some state = {*cell};
                    Some own = place ? shuffled(x, splat<Bits<Some>>(place)) : x;
                    Op::merge(&state, &own);
                    *cell = state[0];
                } else if (counts) {
                    store(cell, load<Some>(cell) + Some{x[place], 1});
                } else {
                    *cell += x[place];
                }
            });
        }
    }

    // Merging and finishing a table.

    // Plain results from a vector of totals in memory. With no members it writes the empty value,
    // with no branch on that.
    WORD void write_totals(const char* totals, char* out, int64_t count, int64_t members,
                           bool stay_wide, bool divides) {
        if constexpr (Op::has_plain_result) {
            auto write = [&]<class Raw>(Raw result) {
                int64_t kept = (members > 0) * lanes_of<Raw>;
                store_first(out, first_lanes_or(kept, result, load<Raw>(&empty)), count);
            };
            auto value = plain_totals(totals);
            if (Base::may_divide() && divides) {
                value /= divisor_for<Wide>(finish, members);
            }
            if (widens_plainly && stay_wide) {
                write(value);
            } else {
                write(to_stored<T>(value));
            }
        }
    }

    static WORD bool can_write_column() { return has_packed_loops; }

    // The same for a column, each of whose totals has its own mark, or its own count to divide by.
    template <class Count>
    WORD void write_column(const char* totals, const Count* counts, char* out) {
        if constexpr (has_packed_loops) {
            using Totals = Vector<Wide>;
            auto members = load_as<Count, Bits<Totals>>(counts);
            Totals value = plain_totals(totals);
            if constexpr (sizeof(Count) == sizeof(Wide)) {
                value /= divisors_for(finish, to_double(members));
            }
            if constexpr (is_extreme) {
                members |= load<Totals>(totals) != lowest<T>();
            }
            store_as<T>(out, members != 0 ? value : splat<Totals>(empty[0]));
        }
    }

    // The same for a column, if each total is followed by its count.
    WORD void write_counted_column(const char* cells, char* out) {
        if constexpr (has_packed_loops && can_count) {
            using Totals = Vector<double>;
            constexpr auto LANES = std::make_integer_sequence<int, lanes_of<Totals>>{};
            auto first = load<Totals>(cells);
            auto second = load<Totals>(cells + VECTOR_BYTES);
            Totals value = with_one_nan(pick_lanes<0, 2>(first, second, LANES));
            Totals members = pick_lanes<1, 2>(first, second, LANES);
            value /= divisors_for(finish, members);
            store_as<T>(out, members != 0 ? value : splat<Totals>(empty[0]));
        }
    }

    // Merge a vector of totals in memory into another, keeping NaN.
    static WORD void merge_totals(char* totals, const char* later) {
        if constexpr (Op::has_plain_result) {
            using Keeping = std::conditional_t<is_extreme, Extreme<T>, Op>;
            auto state = load<Vector<Wide>>(totals);
            auto other = load<Vector<Wide>>(later);
            Keeping::merge(&state, &other);
            store(totals, state);
        }
    }

    // An extreme needs no mark to show that it has members, unless they all equal its start.
    static WORD bool shows_members() { return is_extreme && has_quick_shuffles; }

    // For such folds: whether a value does.
    WORD bool equals_start(const char* value) {
        if constexpr (is_extreme && has_quick_shuffles) {
            using Raw = Signed<sizeof(T)>;
            return load<Raw>(value) == bit_cast<Raw>(Op::plain(lowest<T>(), wide_dials));
        }
        return true;
    }

    // Whether any of `count` values does.
    WORD bool any_equals_start(const char* values, int64_t count) {
        if constexpr (is_extreme && has_quick_shuffles) {
            const T start = Op::plain(lowest<T>(), wide_dials);
            uint32_t found = 0;
            int64_t k = 0;
            for (; k + 4 * N <= count; k += 4 * N) {
                const char* first = values + k * sizeof(T);
                auto equal = [&](int v) { return load<V>(first + v * sizeof(V)) == start; };
                found |= mask_bits(equal(0) | equal(1) | equal(2) | equal(3));
            }
            while (k < count && !equals_start(values + k * sizeof(T))) {
                k++;
            }
            return k < count || found;
        }
        return true;
    }

    // Whether a total shows that it has members.
    static WORD bool has_left_start(const char* cell) {
        if constexpr (is_extreme && has_quick_shuffles) {
            using Raw = Signed<sizeof(T)>;
            return load<Raw>(cell) != bit_cast<Raw>(lowest<T>());
        }
        return false;
    }

private:
    template <class Body>
    static WORD void as_cells(bool are_partial, Body body) {
        if constexpr (Op::has_plain_result) {
            are_partial ? body(Narrow{}) : body(Wide{});
        }
    }

    // Step a row of two 4-byte totals, with the first half of `x`.
    template <class Some>
    WORD void step_pair(char* cells, Some x) {
        auto state = Some(Vector<int64_t, 2>{load<int64_t>(cells)});
        Op::step(&state, x, Some{}, Some{}, Dials<Some>{splat<Some>(wide_dials.order)});
        store(cells, Vector<int64_t, 2>(state)[0]);
    }

    // Where the last vector of a row of cells starts.
    static WORD int64_t last_column(const Cells* cells) {
        const int step = VECTOR_BYTES / (cells->are_partial ? sizeof(Narrow) : sizeof(Wide));
        return uint64_t(cells->row_bytes - 1) / VECTOR_BYTES * step;
    }

    // What follows a packed row is read with it. Only a sum minds: it may count, or overflow.
    template <class Some>
    WORD Some load_tail(const Cells* cells, const char* values) {
        int64_t count = cells->width - last_column(cells);
        Some x = cells->are_packed ? load_as<T, Some>(values)
                                   : load_first<T, Some>(values, count, cells->limit);
        if (cells->row_bytes == 2 * sizeof(Wide) && !cells->are_partial && can_count) {
            return x;  // which is two columns, and no spare lane
        }
        if (can_count && cells->are_packed) {
            x = Some(Bits<Some>(x) & load<Bits<Some>>(&tail_mask));
        }
        if (can_count && !cells->are_partial) {
            x = Some(Bits<Some>(x) | load<Bits<Some>>(&tail_count));
        }
        return x;
    }

    WORD auto plain_totals(const char* totals) {
        auto value = load<Vector<Wide>>(totals);
        if constexpr (std::is_same_v<Narrow, Wide>) {
            value = Op::plain(value, dials);
        }
        return with_one_nan(value);
    }

    WORD void step_wide(Wide* state, const char* value, const void* weight, int64_t position) {
        Wide x = load_as<T, Wide>(value);
        Wide own_weight = Base::template weights_of<Wide>(value, 1, weight);
        Op::step(state, x, own_weight, at(position), wide_dials);
    }

    static WORD Wide at(int64_t position) { return Base::template at<Wide>(position); }
};

}  // namespace fastseg
