// Plain folds of several very short segments of a contiguous column at once.
//
// Neighbouring lanes are merged until each holds a segment. That is done in 16-byte vectors, since
// shuffles across more are slow.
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
    static constexpr int MOST_MEMBERS = 8;

    Dials<V> dials;
    Finish finish;

    // Write N segments of 2, 4 or 8 values.
    WORD void write_even(const char* first, int64_t length, char* out) {
        auto vector = [&](int k) { return alone(first + k * sizeof(V)); };
        V state = length == 2   ? merged<2>(vector)
                  : length == 4 ? merged<4>(vector)
                                : merged<8>(vector);
        store(out, result(state, [&](int) { return length; }));
    }

    // Write N segments if none has more than MOST_MEMBERS, which can be read from each's start.
    WORD bool write_ragged(const char* data, const int64_t* offsets, const char* empty, char* out) {
        auto members = [&](int k) { return offsets[k + 1] - offsets[k]; };
        int64_t room = 0;
        repeat<N>([&](int k) { room |= MOST_MEMBERS - members(k); });
        if (room < 0) {
            return false;
        }
        auto vector = [&](int k) { return segment(data + offsets[k] * sizeof(T), members(k)); };
        V state = merged<N>(vector);
        auto is_filled = build<Bits<V>>([&](int k) { return Signed<sizeof(T)>(members(k)); }) > 0;
        store(out, is_filled ? result(state, members) : load<V>(empty));
        return true;
    }

private:
    WORD V alone(const char* values) { return Op::plain(load<V>(values), dials); }

    static WORD V nothing() {
        V state;
        Op::start(&state);
        return state;
    }

    WORD V segment(const char* first, int64_t members) {
        V state = first_lanes_or(members, alone(first), nothing());
        repeat<MOST_MEMBERS / N - 1>([&](int k) {
            V later = alone(first + (k + 1) * sizeof(V));
            later = first_lanes_or(members - (k + 1) * N, later, nothing());
            Op::merge(&state, &later);
        });
        return state;
    }

    // Each lane merges `Count` neighbours of `Count` vectors.
    template <int Count, int First = 0, class VectorAt>
    static WORD V merged(VectorAt vector) {
        if constexpr (Count == 1) {
            return vector(First);
        } else {
            V earlier = merged<Count / 2, First>(vector);
            V later = merged<Count / 2, First + Count / 2>(vector);
            V evens = alternate_lanes<0>(earlier, later);
            V odds = alternate_lanes<1>(earlier, later);
            Op::merge(&evens, &odds);
            return evens;
        }
    }

    template <class Members>
    WORD V result(V state, Members members) {
        if constexpr (std::is_same_v<Op, FloatSum<T>>) {
            state += V{};  // a sum of -0.0 is 0.0, as in the other loops
            if (finish != TOTAL) {
                state /= build<V>([&](int k) { return T(divisor_for(finish, members(k))); });
            }
        }
        return Op::plain(state, dials);
    }
};

}  // namespace fastseg
