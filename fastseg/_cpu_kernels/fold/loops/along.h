// The words of turned.h, and those that fold along a contiguous column: each lane is a member.
// There are no weights.
#pragma once

#include "abreast.h"
#include "neighbours.h"
#include "turned.h"

namespace fastseg {

template <class Op, class T>
struct Along : Turned<Op, T> {
    using Base = Turned<Op, T>;
    using typename Base::Narrow, typename Base::Wide, typename Base::V;
    using Base::N, Base::parts, Base::vectors, Base::has_quick_shuffles, Base::has_positions;
    using Base::strip, Base::total, Base::dials, Base::finish, Base::start_strip, Base::merge_strip;
    using Base::each_of_strip, Base::first_of_strip, Base::each_part, Base::step_unweighted;

    WORD void step_strip_along(const char* first, int64_t position) {
        each_of_strip([&](int k) {
            V x = load_as<T, V>(first + k * N * sizeof(T));
            step_unweighted(strip[k], x, from<V>(position + k * N));
        });
    }

    // For plain folds: each vector steps twice in its own stream, `spacing` bytes after the last.
    WORD void step_strip_apart(const char* first, int64_t spacing) {
        if constexpr (Op::has_plain_result) {
            each_of_strip([&](int k) {
                V x = load_as<T, V>(first + k * spacing);
                V y = load_as<T, V>(first + k * spacing + N * sizeof(T));
                Op::step_twice(strip[k], x, y, dials);
            });
        }
    }

    // For plain folds: make the first vector from `count` members, which fit in `used` vectors that
    // can all be read. This and the next use masks, as a branch on the count would be missed.
    WORD void set_along(int used, const char* first, int64_t count) {
        if constexpr (Op::has_plain_result) {
            start_strip();
            first_of_strip(used, [&](int k) {
                V alone = Op::plain(load_as<T, V>(first + k * N * sizeof(T)), dials);
                strip[k][0] = first_lanes_or(count - k * N, alone, strip[k][0]);
            });
            merge_strip(used);
        }
    }

    // Step with the last `count` members, and merge the strip into its first vector.
    WORD void end_strip_along(const char* first, int64_t count, const char* limit,
                              int64_t position) {
        if (count) {
            each_of_strip([&](int k) { step_masked(k, first, count, limit, position); });
        }
        merge_strip(vectors);
    }

    // Merge the first vector's lanes into the total.
    WORD void collapse_vector() { collapse<V>(strip[0]); }

    // Short segments, some at a time: see neighbours.h.

    // 0 for a fold that cannot do this.
    static WORD int64_t neighbours() { return has_quick_shuffles ? 16 / sizeof(T) : 0; }

    WORD void write_even_neighbours(const char* first, int64_t length, char* out) {
        if constexpr (has_quick_shuffles) {
            tuned_neighbours().write_even(first, length, out);
        }
    }

    template <class... Arguments>
    WORD void write_equal_neighbours(Arguments... arguments) {
        if constexpr (has_quick_shuffles) {
            tuned_neighbours().write_equal(arguments...);
        }
    }

    template <class... Arguments>
    WORD bool write_ragged_neighbours(Arguments... arguments) {
        if constexpr (has_quick_shuffles) {
            return tuned_neighbours().write_ragged(arguments...);
        }
        return false;
    }

    // Or with a lane for each, for a constant `width` of 1 or 2: see abreast.h.
    template <class... Arguments>
    WORD bool write_abreast(int64_t width, Arguments... arguments) {
        return width == 1 ? write_abreast_of<1>(arguments...) : write_abreast_of<2>(arguments...);
    }

private:
    template <class U>
    static WORD U from(int64_t position) {
        if constexpr (has_positions) {
            return splat<U>(position) + lane_numbers<U>();
        } else {
            return U{};
        }
    }

    template <int Width, class... Arguments>
    WORD bool write_abreast_of(Arguments... arguments) {
        if constexpr (has_quick_shuffles && !Base::borrows_loops && Width * sizeof(T) <= 8) {
            return Abreast<Op, T, Width>{dials, finish, Base::empty}.write(arguments...);
        }
        return false;
    }

    WORD auto tuned_neighbours() { return Neighbours<Op, T>{dials.order[0], finish}; }

    WORD void step_masked(int k, const char* first, int64_t count, const char* limit,
                          int64_t position) {
        V next[parts];
        each_part([&](int part) { next[part] = strip[k][part]; });
        V x = load_first<T, V>(beyond(first, k * N * sizeof(T)), count - k * N, limit);
        step_unweighted(next, x, from<V>(position + k * N));
        each_part([&](int part) {
            if constexpr (N == 1) {
                strip[k][part] = k < count ? next[part] : strip[k][part];
            } else {
                strip[k][part] = first_lanes_or(count - k * N, next[part], strip[k][part]);
            }
        });
    }

    template <class U>
    WORD void collapse(const U* state) {
        if constexpr (lanes_of<U> == 1) {
            Wide own[parts];
            each_part([&](int part) { own[part] = state[part]; });
            Op::merge(total, own);
        } else {
            using Half = Vector<Narrow, lanes_of<U> / 2>;
            Half lower[parts];
            Half upper[parts];
            each_part([&](int part) {
                lower[part] = half_of<0>(state[part]);
                upper[part] = half_of<1>(state[part]);
            });
            Op::merge(lower, upper);
            collapse<Half>(lower);
        }
    }
};

}  // namespace fastseg
