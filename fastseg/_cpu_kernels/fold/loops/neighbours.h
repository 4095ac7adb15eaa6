// Plain folds of several short segments at once, for packed rows of 1, 2 or 4 values.
//
// Each segment is folded into one vector. Neighbouring lanes are then merged until each holds a
// result. That is done in 16-byte vectors, since shuffles across more are slow.
//
//     a0 a1 a2 a3   b0 b1 b2 b3      c0 c1 c2 c3   d0 d1 d2 d3
//          a01 a23 b01 b23                c01 c23 d01 d23
//                           a b c d
#pragma once

#include "folds.h"

namespace fastseg {

template <class Op, class T>
struct Neighbours {
    using V = Vector<T, 16 / sizeof(T)>;
    static constexpr int N = lanes_of<V>;
    static constexpr int PAIR = 2 * lanes_of<Vector<T>>;

    T order;  // as in Dials
    Finish finish;

    // Write N segments of 2, 4 or 8 single values.
    WORD void write_even(const char* first, int64_t length, char* out) {
        auto vector = [&](int k) { return alone<V>(first, k); };
        V state = length == 2   ? merged<2>(vector)
                  : length == 4 ? merged<4>(vector)
                                : merged<8>(vector);
        store(out, result(state, [&](int) { return length; }));
    }

    // Write N segments of `length` rows each, side by side. It reads up to a full vector past the
    // last. Equal lengths make every branch predictable, so only one vector of each is masked.
    WORD void write_equal(const char* first, int64_t length, int64_t width, const char* empty,
                          char* out) {
        using Wide = Vector<T>;
        const int64_t count = length * width;
        const int whole = (count - 1) / lanes_of<Wide>;
        auto start = [&](int k) { return first + k * count * sizeof(T); };
        Wide wide[N];
        repeat<N>([&](int k) { wide[k] = masked<Wide>(start(k), whole, count); });
        for (int at = 0; at < whole; at++) {
            prefetch_stream(first + at * sizeof wide, sizeof wide);
            repeat<N>([&](int k) { wide[k] = joined<Op>(wide[k], alone<Wide>(start(k), at)); });
        }
        prefetch_stream(first + whole * sizeof wide, sizeof wide);
        V states[N];
        repeat<N>([&](int k) { states[k] = halved(wide[k]); });
        write(states, width, [&](int) { return length; }, empty, out);
    }

    // Write N segments, unless one has more than `most` values. It reads up to four full vectors
    // past the last. If few have more than `usual` values, it first looks for a quicker way.
    WORD bool write_ragged(const char* data, const int64_t* offsets, int64_t width, int64_t most,
                           int64_t usual, const char* empty, char* out) {
        auto members = [&](int k) { return offsets[k + 1] - offsets[k]; };
        auto first = [&](int k) { return data + offsets[k] * width * sizeof(T); };
        auto all_fit = [&](int64_t values) {
            int64_t room = 0;
            repeat<N>([&](int k) { room |= values - members(k) * width; });
            return room >= 0;
        };
        V states[N];
        if (offsets[N] == offsets[0]) {
            for (int64_t k = 0; k < width; k++) {
                store(out + k * sizeof(V), load<V>(empty));
            }
            return true;
        } else if (usual <= PAIR && all_fit(PAIR)) {
            repeat<N>([&](int k) { states[k] = by_pair(first(k), members(k) * width); });
        } else if (all_fit(most)) {
#pragma GCC unroll 4
            for (int k = 0; k < N; k++) {
                states[k] = by_strips(first(k), members(k) * width);
            }
        } else {
            return false;
        }
        write(states, width, members, empty, out);
        return true;
    }

private:
    template <class Any>
    WORD Any alone(const char* values, int k) {
        return Op::plain(load<Any>(values + k * sizeof(Any)), Dials<Any>{splat<Any>(order)});
    }

    // The same of the first `count` values.
    template <class Any>
    WORD Any masked(const char* values, int k, int64_t count) {
        Any nothing;
        Op::start(&nothing);
        return first_lanes_or(count - k * lanes_of<Any>, alone<Any>(values, k), nothing);
    }

    WORD V by_pair(const char* first, int64_t count) {
        using Wide = Vector<T>;
        prefetch_stream(first, 2 * sizeof(Wide));
        return halved(joined<Op>(masked<Wide>(first, 0, count), masked<Wide>(first, 1, count)));
    }

    WORD V by_strips(const char* first, int64_t count) {
        using Wide = Vector<T>;
        constexpr int STRIP = 4 * lanes_of<Wide>;
        Wide strip[4];
        if (count <= STRIP) {
            repeat<4>([&](int k) { strip[k] = masked<Wide>(first, k, count); });
        } else {
            repeat<4>([&](int k) { strip[k] = alone<Wide>(first, k); });
            for (;;) {
                prefetch_stream(first, sizeof strip);
                first += sizeof strip;
                count -= STRIP;
                if (count <= STRIP) {
                    break;
                }
                repeat<4>([&](int k) { strip[k] = joined<Op>(strip[k], alone<Wide>(first, k)); });
            }
            repeat<4>([&](int k) {
                strip[k] = joined<Op>(strip[k], masked<Wide>(first, k, count));
            });
        }
        prefetch_stream(first, sizeof strip);
        return halved(joined<Op>(joined<Op>(strip[0], strip[1]), joined<Op>(strip[2], strip[3])));
    }

    template <class Wide>
    static WORD V halved(Wide state) {
        if constexpr (sizeof(Wide) == sizeof(V)) {
            return state;
        } else {
            return halved(joined<Op>(half_of<0>(state), half_of<1>(state)));
        }
    }

    // Each lane merges `Count` neighbours of `Count` vectors.
    template <int Count, int First = 0, class VectorAt>
    static WORD V merged(VectorAt vector) {
        if constexpr (Count == 1) {
            return vector(First);
        } else {
            V earlier = merged<Count / 2, First>(vector);
            V later = merged<Count / 2, First + Count / 2>(vector);
            return joined<Op>(alternate_lanes<0>(earlier, later),
                              alternate_lanes<1>(earlier, later));
        }
    }

    template <class Members>
    WORD void write(const V* states, int64_t width, Members members, const char* empty, char* out) {
        if (width == 1) {
            write_rows<1>(states, members, empty, out);
        } else if (width == N) {
            write_rows<N>(states, members, empty, out);
        } else {
            write_rows<2>(states, members, empty, out);
        }
    }

    template <int Width, class Members>
    WORD void write_rows(const V* states, Members members, const char* empty, char* out) {
        repeat<Width>([&](int part) {
            const V* own = states + part * N / Width;
            V state = own[0];
            if constexpr (Width == 1) {
                state = merged<N>([&](int k) { return own[k]; });
            } else if constexpr (Width < N) {
                state = joined<Op>(__builtin_shufflevector(own[0], own[1], 0, 1, 4, 5),
                                   __builtin_shufflevector(own[0], own[1], 2, 3, 6, 7));
            }
            auto of_lane = [&](int lane) { return members((part * N + lane) / Width); };
            auto counts = build<Bits<V>>([&](int k) { return Signed<sizeof(T)>(of_lane(k)); });
            store(out + part * sizeof(V), counts > 0 ? result(state, of_lane) : load<V>(empty));
        });
    }

    template <class Members>
    WORD V result(V state, Members members) {
        if constexpr (std::is_same_v<Op, FloatSum<T>>) {
            state += V{};  // a sum of -0.0 is 0.0, as in the other loops
            if (finish != TOTAL) {
                state /= divisors_for(finish, build<V>([&](int k) { return T(members(k)); }));
            }
        }
        return Op::plain(state, Dials<V>{splat<V>(order)});
    }
};

}  // namespace fastseg
