// All that the Cython loops can do with one fold over one stored type: the words of strips.h, and
// those for its scalar total and for tables of such totals.
#pragma once

#include "strips.h"

namespace fastseg {

constexpr int ROW_BATCH = 4;

// A few members, and the row of a table that each is folded into.
struct RowBatch {
    char* cells[ROW_BATCH];
    const char* rows[ROW_BATCH];
    const char* weights[ROW_BATCH];
};

template <class Op>
struct Accumulator;

template <class T, template <class> class Kind>
struct Accumulator<Kind<T>> : Strips<Kind<T>, T> {
    using Op = Kind<T>;
    using Base = Strips<Op, T>;
    using typename Base::Narrow, typename Base::Wide, typename Base::V;
    using Base::N, Base::parts, Base::widens_plainly, Base::has_packed_loops;
    using Base::has_quick_shuffles, Base::total, Base::empty, Base::dials, Base::wide_dials;
    using Base::finish, Base::each_part, Base::divided, Base::save;

    static constexpr bool is_extreme = std::is_base_of_v<Extreme<T>, Op>;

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

    // For plain folds: the same for a whole vector of each member's cells, from `column` on.
    WORD void step_cells(bool are_partial, const RowBatch* batch, int members, int64_t column) {
        as_cells(are_partial, [&]<class Cell>(Cell) {
            using Cells = Vector<Cell>;
            step_batch<Cells>(batch, members, column, lanes_of<Cells>,
                              [](const char* values) { return load_as<T, Cells>(values); });
        });
    }

    // The same for `bytes` of cells, of which the first `count` have values.
    WORD void step_last_cells(bool are_partial, const RowBatch* batch, int members, int64_t column,
                              int64_t count, int bytes, const char* limit) {
        auto step_as = [&]<class Cells>(Cells) {
            step_batch<Cells>(batch, members, column, count, [&](const char* values) {
                return load_first<T, Cells>(values, count, limit);
            });
        };
        as_cells(are_partial, [&]<class Cell>(Cell) {
            if (bytes == VECTOR_BYTES) {
                step_as(Vector<Cell>{});
            } else if (bytes == 16) {
                step_as(Vector<Cell, 16 / sizeof(Cell)>{});
            } else if constexpr (VECTOR_BYTES > 32) {
                step_as(Vector<Cell, 32 / sizeof(Cell)>{});
            }
        });
    }

    // As `save_strip`, for a row of partial sums in memory, whose totals have `bytes`.
    static WORD void save_partials(const char* partials, char* totals, int64_t bytes, bool fresh) {
        if constexpr (widens_plainly) {
            for (int64_t at = 0; at < bytes; at += 2 * VECTOR_BYTES) {
                V state = load<V>(partials + at / 2);
                save(&state, totals + at, N, fresh);
            }
        }
    }

    // The same, after which they start again.
    static __attribute__((noinline)) void move_partials(char* partials, char* totals, int64_t bytes,
                                                        bool fresh) {
        save_partials(partials, totals, bytes, fresh);
        std::memset(partials, 0, bytes / 2);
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

    // Merging and finishing a table.

    // Plain results from a vector of totals in memory. Halves go one by one, to round once.
    static WORD bool can_write_totals() { return Op::has_plain_result && !is_half<T>; }

    // With no members it writes the empty value, with no branch on that.
    WORD void write_totals(const char* totals, char* out, int64_t count, int64_t members,
                           bool stay_wide) {
        if constexpr (Op::has_plain_result) {
            auto write = [&]<class Raw>(Raw result) {
                int64_t kept = (members > 0) * lanes_of<Raw>;
                store_first(out, first_lanes_or(kept, result, load<Raw>(&empty)), count);
            };
            auto value = divided(plain_totals(totals), members);
            if (widens_plainly && stay_wide) {
                write(value);
            } else if constexpr (!is_half<T>) {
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
                value /= finish == SQRT_N ? square_root(to_double(members)) : to_double(members);
            }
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

    // For such folds: whether any of `count` values does. That is a constant multiple of 8.
    WORD bool any_equals_start(const char* values, int count) {
        if constexpr (is_extreme && has_quick_shuffles) {
            using Some = Vector<T, (N < 8 ? N : 8)>;
            T start = Op::plain(lowest<T>(), wide_dials);
            Bits<Some> found = {};
            for (int k = 0; k < count; k += lanes_of<Some>) {
                found |= load<Some>(values + k * sizeof(T)) == start;
            }
            return any_lane(found);
        }
        return true;
    }

    WORD bool has_left_start(const char* cell) {
        if constexpr (is_extreme) {
            return load<Wide>(cell) != lowest<Wide>();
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

    // All values are read first, so that they share one mask.
    template <class Cells, class Read>
    WORD void step_batch(const RowBatch* batch, int members, int64_t column, int64_t count,
                         Read read) {
        Dials<Cells> tuned = {splat<Cells>(wide_dials.order)};
        Cells x[ROW_BATCH];
        for (int k = 0; k < members; k++) {
            x[k] = read(batch->rows[k] + column * sizeof(T));
        }
        for (int k = 0; k < members; k++) {
            const char* values = batch->rows[k] + column * sizeof(T);
            char* cells = batch->cells[k] + column * sizeof(Element<Cells>);
            Cells weights = Base::template weights_of<Cells>(values, count, batch->weights[k]);
            Cells state = load<Cells>(cells);
            Op::step(&state, x[k], weights, Cells{}, tuned);
            store(cells, state);
        }
    }

    // Which of two NaNs a sum keeps is the compiler's choice, and may differ between loops.
    template <class U>
    static WORD U with_one_nan(U value) {
        if constexpr (is_real<T>) {
            return value == value ? value : splat<U>(__builtin_nan(""));
        } else {
            return value;
        }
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
