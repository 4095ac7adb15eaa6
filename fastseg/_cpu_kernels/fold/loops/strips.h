// The registers of one fold over one stored type, and the words that the Cython loops use on them.
//
// There is a *strip* of vector states in the narrow type, and one scalar total in the wide type.
// Here each lane is a column. along.h adds words whose lanes are members, and accumulator.h those
// for totals.
#pragma once

#include "outcomes.h"
#include "simd/shuffles.h"
#include "traits.h"

namespace fastseg {

template <class Op, class T>
struct Strips : Traits<Op, T> {
    using Base = Traits<Op, T>;
    using typename Base::Narrow, typename Base::Wide, typename Base::V;
    using Base::N, Base::parts, Base::vectors, Base::most_vectors, Base::strip_room;
    using Base::widens_plainly, Base::has_quick_shuffles;

    V strip[strip_room][parts];
    V held[strip_room][parts];
    V empty;  // as it is stored
    Wide total[parts];
    Dials<V> dials;
    Dials<Wide> wide_dials;
    Finish finish;

    static WORD int64_t lanes() { return N; }
    static WORD int64_t strip_lanes() { return vectors * N; }
    static WORD int longest_strip() { return most_vectors; }
    // For a row that needs several. Longer ones are no quicker there.
    static WORD int usual_strip() { return most_vectors < 8 ? most_vectors : 8; }
    static WORD int64_t item_size() { return sizeof(T); }
    static WORD int64_t state_size() { return sizeof(V); }
    static WORD int64_t total_size() { return sizeof total; }
    static WORD bool has_plain_result() { return Op::has_plain_result; }
    static WORD bool has_partials() { return widens_plainly; }
    static WORD bool may_divide() { return std::is_base_of_v<FloatSum<T>, Op>; }
    static WORD bool is_float() { return std::is_floating_point_v<T>; }
    static WORD bool is_weighted() { return Op::weighted; }
    // Whether a total knows if it is empty, and its own divisor.
    static WORD bool counts_members() { return parts > 1 || std::is_same_v<Op, Truth<T>>; }

    WORD void tune(const Recipe* recipe) {
        dials = dials_for<V>(*recipe);
        wide_dials = dials_for<Wide>(*recipe);
        finish = recipe->finish;
    }

    WORD void start_strip() {
        repeat<strip_room>([&](int k) { Op::start(strip[k]); });
    }

    // For plain folds: copy the strip to memory, or back.
    WORD void store_states(int count, char* to) {
        first_of_strip(count, [&](int k) { store(to + k * sizeof(V), strip[k][0]); });
    }

    WORD void load_states(int count, const char* from) {
        first_of_strip(count, [&](int k) { strip[k][0] = load<V>(from + k * sizeof(V)); });
    }

    // For plain unweighted folds: fold a vector from each of one to four rows into a vector of
    // states in memory or, if `fresh`, overwrite that.
    WORD void sweep_state(char* state, const char* const* rows, int64_t at, int count, bool fresh) {
        if constexpr (Op::has_plain_result) {
            auto alone = [&](int k) { return Op::plain(load_as<T, V>(rows[k] + at), dials); };
            V own = count > 1 ? joined<Op>(alone(0), alone(1)) : alone(0);
            if (count > 2) {
                own = joined<Op>(own, count > 3 ? joined<Op>(alone(2), alone(3)) : alone(2));
            }
            V before = load<V>(state);
            if (fresh) {
                Op::start(&before);
            }
            store(state, joined<Op>(before, own));
        }
    }

    // For plain folds: merge a vector of states in memory into the first.
    WORD void merge_state(const char* from) {
        V other = load<V>(from);
        Op::merge(strip[0], &other);
    }

    // Step `count` vectors with `columns` values. Their second half starts early enough to end with
    // the last value, so they fit any width above a half. A single vector is masked instead.
    WORD void step_strip(int count, int64_t columns, const char* row, const char* limit,
                         const void* weight, int64_t position) {
        first_of_strip(count, [&](int k) {
            const char* values = place_in_strip(k, count, columns, row);
            V x = load_in_strip(k, count, columns, row, limit);
            V weights = weights_of<V>(values, count == 1 ? columns : N, weight);
            if constexpr (Op::has_two_passes) {
                strip[k][0] = larger(x, strip[k][0]);
            } else {
                Op::step(strip[k], x, weights, at<V>(position), dials);
            }
        });
    }

    // The second pass over all the rows since `start_strip`. A fold that has one has only found its
    // peak until then, and its strips are of one, two or four vectors.
    WORD void end_strip(int count, int64_t columns, const char* const* rows, int64_t members,
                        int64_t offset, const char* limit) {
        if constexpr (Op::has_two_passes) {
            auto sum = count == 1 ? sum_terms<1> : count == 2 ? sum_terms<2> : sum_terms<4>;
            sum(strip, columns, rows, members, offset, limit, dials);
        }
    }

    static WORD bool steps_twice() { return Op::has_plain_result && !Op::weighted; }

    // For such folds: start with one row or, unless it `counts`, with none; with no branch on that.
    WORD void start_strip_from(int count, int64_t columns, const char* row, const char* limit,
                               bool counts) {
        start_strip();
        if constexpr (Op::has_plain_result) {
            first_of_strip(count, [&](int k) {
                V alone = Op::plain(load_in_strip(k, count, columns, row, limit), dials);
                alone = first_lanes_or(counts * N, alone, strip[k][0]);
                Op::merge(strip[k], &alone);  // a sum of -0.0 is 0.0
            });
        }
    }

    // As `step_strip`, with two rows.
    WORD void step_strip_twice(int count, int64_t columns, const char* const* rows,
                               const char* limit) {
        if constexpr (Op::has_plain_result) {
            first_of_strip(count, [&](int k) {
                V x = load_in_strip(k, count, columns, rows[0], limit);
                V y = load_in_strip(k, count, columns, rows[1], limit);
                Op::step_twice(strip[k], x, y, dials);
            });
        }
    }

    static WORD void prefetch_strip(int count, int64_t columns, const char* row) {
        first_of_strip(count, [&](int k) {
            if (k * N * sizeof(T) % 64 == 0) {
                prefetch(beyond(row, k * N * sizeof(T)));
            }
        });
        // A single vector's load waits even for a line that only its masked lanes lie in.
        prefetch(beyond(row, (count == 1 ? N : columns) * sizeof(T) - 1));
    }

    WORD void start_holding() {
        repeat<most_vectors>([&](int k) { Op::start(held[k]); });
    }

    // For plain folds: merge what was held before into the strip, and hold the result.
    WORD void hold_strip(int count) {
        first_of_strip(count, [&](int k) {
            Op::merge(strip[k], held[k]);
            held[k][0] = strip[k][0];
        });
    }

    // For plain folds of rows that fit in `bytes`, a constant: each of four vectors steps with one.
    WORD void step_four_rows(const char* const* rows, int bytes) {
        if constexpr (has_quick_shuffles) {
            each_of_strip([&](int k) {
                step_unweighted(strip[k], load_within<V>(rows[k], bytes), V{});
            });
        }
    }

    // The same with their first `count` lanes, if each has `step` of them. It then merges the strip
    // into its first vector.
    WORD void end_four_rows(const char* const* rows, int bytes, int64_t count, int64_t step) {
        if constexpr (has_quick_shuffles) {
            V nothing;
            Op::start(&nothing);
            each_of_strip([&](int k) {
                V alone = Op::plain(load_within<V>(rows[k], bytes), dials);
                alone = first_lanes_or(count - k * step, alone, nothing);
                Op::merge(strip[k], &alone);
            });
            merge_strip(vectors);
        }
    }

    // Merge `rows`, a constant power of two, that lie side by side in the first vector.
    WORD void merge_within_vector(int rows, int64_t columns) {
        if constexpr (has_quick_shuffles) {
#pragma GCC unroll 4
            for (int half = rows / 2; half; half /= 2) {
                Bits<V> from = lane_numbers<Bits<V>>() + splat<Bits<V>>(half * columns);
                V later = shuffled(strip[0][0], from & (N - 1));
                Op::merge(strip[0], &later);
            }
        }
    }

    // Write the four vectors whole, `stride` bytes apart, each over the end of the last.
    WORD void write_four_rows(int64_t members, char* out, int64_t stride) {
        if constexpr (has_quick_shuffles) {
            each_of_strip([&](int k) {
                store(out + k * stride, divided(Op::plain(strip[k][0], dials), members));
            });
        }
    }

    // The first vector alone, from values `stride` bytes apart.
    WORD void step_strided(const char* first, int64_t stride) {
        if constexpr (Op::has_plain_result) {
            using Raw = Stored<T, V>;
            Raw raw = build<Raw>([&](int k) { return load<Element<Raw>>(first + k * stride); });
            step_unweighted(strip[0], from_stored<T, V>(raw), V{});
        }
    }

    WORD void write_strip(int count, int64_t columns, char* out, int64_t members, bool streams) {
        write_results(count, columns, out, members, streams, [](auto result) { return result; });
    }

    WORD void write_undivided_strip(int count, int64_t columns, char* out) {
        if constexpr (Op::has_plain_result) {
            auto result = [&](int k) { return to_stored<T>(Op::plain(strip[k][0], dials)); };
            store_strip(count, columns, out, false, result);
        }
    }

    static WORD void write_empty_strip(int count, int64_t columns, char* out, const char* empty,
                                       bool streams) {
        if constexpr (Op::has_plain_result) {
            auto pattern = load<Stored<T, V>>(empty);
            store_strip(count, columns, out, streams, [&](int) { return pattern; });
        }
    }

    WORD void set_empty(const char* pattern) {
        if constexpr (Op::has_plain_result) {
            empty = load<V>(pattern);
        }
    }

    // As `write_strip` but, if there were no members, the empty value; with no branch on that.
    WORD void write_strip_or_empty(int count, int64_t columns, char* out, int64_t members) {
        write_results(count, columns, out, members, false, [&]<class Raw>(Raw result) {
            return first_lanes_or((members > 0) * N, result, load<Raw>(&empty));
        });
    }

    // Merge into totals in memory or, if `fresh`, overwrite them. It touches whole vectors.
    WORD void save_strip(int count, int64_t columns, char* totals, bool fresh) {
        first_of_strip(count, [&](int k) {
            save(strip[k], totals + k * N * sizeof total, count == 1 ? columns : N, fresh);
        });
    }

    // Start several vectors from a first row, without `skipna`. These dials are then
    // constants, which spares the steps their masks.
    WORD void start_strip_at(int count, int64_t columns, const char* row) {
        start_strip();
        dials.skipna = V{};
        if constexpr (std::is_same_v<Op, Variance<T>>) {
            dials.is_anchored = true;
            first_of_strip(count, [&](int k) {
                strip[k][1] = load_as<T, V>(place_in_strip(k, count, columns, row));
            });
        }
    }

    // As `save_strip`, for folds with an outcome: see outcomes.h.
    WORD void widen_strip(int count, double* totals, bool fresh) {
        double later[strip_room * N * parts];
        double* to = fresh ? totals : later;
        first_of_strip(count, [&](int k) { Outcomes<Op>::widen(strip[k], to + k * N * parts); });
        if (!fresh) {
            Outcomes<Op>::merge(totals, later, count * N);
        }
    }

    // The second half of several vectors may overlap the first: see `step_strip`.
    static WORD void write_outcomes(int count, const double* totals, const Recipe* recipe,
                                    Destination to, int64_t column, int64_t columns) {
        const int64_t overlap = count > 1 ? count * N - columns : 0;
        Outcomes<Op>::write(totals, *recipe, to, column, columns + overlap, count / 2 * N, overlap);
    }

protected:
    template <class Body>
    static WORD void each_of_strip(Body body) {
        repeat<vectors>(body);
    }

    // `count` is a constant by the time this is compiled.
    template <class Body>
    static WORD void first_of_strip(int count, Body body) {
        repeat<strip_room>([&](int k) { k < count ? body(k) : void(); });
    }

    // The second half has one address of its own. The compiler would keep an offset per vector.
    template <class Byte>
    static WORD Byte* place_in_strip(int k, int count, int64_t columns, Byte* row) {
        constexpr int64_t BYTES = N * sizeof(T);
        if (2 * k < count) {
            return row + k * BYTES;
        }
        Byte* end = row + columns * sizeof(T);
        return reinterpret_cast<Byte*>(unshared(intptr_t(end))) - (count - k) * BYTES;
    }

    static WORD V load_in_strip(int k, int count, int64_t columns, const char* row,
                                const char* limit) {
        const char* values = place_in_strip(k, count, columns, row);
        return count == 1 ? load_first<T, V>(values, columns, limit) : load_as<T, V>(values);
    }

    // Four exponentials at a time, from as many rows as that takes.
    template <int Count>
    static __attribute__((noinline)) void sum_terms(V (*states)[parts], int64_t columns,
                                                    const char* const* rows, int64_t members,
                                                    int64_t offset, const char* limit,
                                                    const Dials<V>& dials) {
        V ties[Count] = {};
        V terms[Count] = {};
        for (int64_t first = 0; first < members; first += 4 / Count) {
            V x[4];
            repeat<4>([&](int k) {
                const int own = k % Count;
                const bool is_present = k < Count || first + k / Count < members;
                const char* row = rows[first + (is_present ? k / Count : 0)] + offset;
                x[k] = load_in_strip(own, Count, columns, row, limit);
                x[k] = Op::exponent_of(states[own][0], x[k], splat<Bits<V>>(-is_present), ties[own],
                                       dials);
            });
            exponentiate<Op::SHIFT>(x);
            repeat<4>([&](int k) { terms[k % Count] += x[k]; });
        }
        repeat<Count>([&](int k) { states[k][1] = Op::rest_of(ties[k], terms[k]); });
    }

    template <class Amend>
    WORD void write_results(int count, int64_t columns, char* out, int64_t members, bool streams,
                            Amend amend) {
        if constexpr (Op::has_plain_result) {
            V results[strip_room];
            first_of_strip(count, [&](int k) { results[k] = Op::plain(strip[k][0], dials); });
            if (divides()) {
                V divisor = splat<V>(divisor_for<Narrow>(finish, members));
                first_of_strip(count, [&](int k) { results[k] /= divisor; });
            }
            auto result = [&](int k) { return amend(to_stored<T>(results[k])); };
            store_strip(count, columns, out, streams, result);
        }
    }

    template <class ResultAt>
    static WORD void store_strip(int count, int64_t columns, char* out, bool streams,
                                 ResultAt result) {
        if (count == 1 && columns < N) {
            store_first(out, result(0), columns);
        } else if (__builtin_expect(streams, 0)) {
            first_of_strip(count, [&](int k) {
                stream(place_in_strip(k, count, columns, out), result(k));
            });
        } else {
            first_of_strip(count, [&](int k) {
                store(place_in_strip(k, count, columns, out), result(k));
            });
        }
    }

    template <class Body>
    static WORD void each_part(Body body) {
        repeat<parts>(body);
    }

    template <class U>
    static WORD Dials<U> dials_for(const Recipe& recipe) {
        if constexpr (std::is_same_v<Op, Truth<T>>) {
            U signs = splat<U>(recipe.sign_bits);
            if constexpr (sizeof(T) == 16) {
                signs = U(static_cast<unsigned __int128>(1) << 127) | uint64_t(recipe.sign_bits);
            }
            return {U(~signs), U{}, splat<U>(recipe.reversed)};
        } else {
            return {splat<U>(order_for<T>(recipe)), splat<U>(recipe.skipna),
                    splat<U>(recipe.finish == SQRT_N)};
        }
    }

    static constexpr bool has_positions = std::is_same_v<Op, ArgExtreme<T>>;

    template <class U>
    static WORD U at(int64_t position) {
        return has_positions ? splat<U>(position) : U{};
    }

    template <class U>
    static WORD U head_weights_of(const char* values, const void* weight) {
        using Head = Signed<sizeof(T)>;
        const char* table = beyond(values, load<int64_t>(weight));
        const char* weights = beyond(weight, sizeof(int64_t));
        if constexpr (std::is_same_v<U, V>) {
            return shuffled(load<V>(weights), load_as<Head, Bits<V>>(table));
        } else {
            return build<U>([&](int k) {
                Head head = load<Head>(table + k * sizeof(Head));
                return Element<U>(load<Narrow>(weights + head * sizeof(Narrow)));
            });
        }
    }

    template <class U>
    static WORD U weights_of(const char* values, int64_t count, const void* weight) {
        if constexpr (Op::weighs_heads) {
            return head_weights_of<U>(values, weight);
        } else if constexpr (Op::weighs_channels) {
            const char* weights = beyond(values, load<int64_t>(weight));
            const char* end = weights + count * sizeof(T);
            return count == lanes_of<U> ? load_as<T, U>(weights)
                                        : load_first<T, U>(weights, count, end);
        } else if constexpr (Op::weighted) {
            return splat<U>(load<Narrow>(weight));
        } else {
            return U{};
        }
    }

    WORD bool divides() const { return may_divide() && finish != TOTAL; }

    template <class U>
    WORD U divided(U value, int64_t members) {
        return divides() ? value / divisor_for<Element<U>>(finish, members) : value;
    }

    WORD void step_unweighted(V* state, V x, V position) {
        Op::step(state, x, splat<V>(1), position, dials);
    }

    WORD void merge_strip(int used) {
        if constexpr (vectors == 4) {
            if (used == 4) {
                Op::merge(strip[0], strip[1]);
                Op::merge(strip[2], strip[3]);
                Op::merge(strip[0], strip[2]);
            }
        }
    }

    template <class U>
    static WORD void save_lanes(U value, char* totals, bool fresh) {
        if (!fresh) {
            U before = load<U>(totals);
            Op::merge(&before, &value);
            value = before;
        }
        store(totals, value);
    }

    static WORD void save(const V* state, char* totals, int64_t count, bool fresh) {
        if constexpr (parts == 1 && std::is_same_v<Narrow, Wide>) {
            save_lanes(state[0], totals, fresh);
        } else if constexpr (parts == 1) {
            save_lanes(convert<Wide>(half_of<0>(state[0])), totals, fresh);
            save_lanes(convert<Wide>(half_of<1>(state[0])), totals + VECTOR_BYTES, fresh);
        } else {
            V spilled[parts];
            each_part([&](int part) { spilled[part] = state[part]; });
            save_lane_by_lane(spilled, reinterpret_cast<Wide*>(totals), count, fresh);
        }
    }

    static __attribute__((noinline)) void save_lane_by_lane(const V* state, Wide* totals,
                                                            int64_t count, bool fresh) {
        for (int64_t k = 0; k < count && k < N; k++, totals += parts) {
            Wide own[parts];
            each_part([&](int part) { own[part] = lane(state[part], k); });
            if (fresh) {
                each_part([&](int part) { totals[part] = own[part]; });
            } else {
                Op::merge(totals, own);
            }
        }
    }
};

}  // namespace fastseg
