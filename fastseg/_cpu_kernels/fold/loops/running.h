// The words of running.pxi, for rows like those of in_place.h whose states stay in registers.
#pragma once

#include "in_place.h"

namespace fastseg {

template <class Op, class T>
struct Running : InPlace<Op, T> {
    using Base = InPlace<Op, T>;
    using typename Base::V;
    using Base::is_extreme, Base::may_scatter_in_place, Base::dials;

    V running[2][4];  // the vectors of a row, for each of two streams

    WORD void start_running() {
        repeat<8>([&](int k) { running[k / 4][k % 4] = V{}; });
    }

    // Step a stream, which is a constant, and store its result. The last three arguments are those
    // of `step_in_place`. `continues` is -1 to keep the stream's state, or 0 to start it again.
    WORD void step_running(int stream, int32_t continues, char* out, const char* row, int size,
                           int64_t whole, int64_t last) {
        if constexpr (may_scatter_in_place) {
            const auto kept = Bits<V>(splat<Vector<int32_t>>(continues));
#pragma GCC unroll 4
            for (int k = 0; k <= whole / size; k++) {
                const int64_t at = k * size < whole ? k * size : last;
                V& state = running[stream][k];
                if constexpr (is_extreme) {
                    state = kept < 0 ? state : splat<V>(lowest<T>());
                } else {
                    state = V(Bits<V>(state) & kept);
                }
                Base::step_unweighted(&state, load_within<V>(row + at, size), V{});
                store_within(out + at, Op::plain(state, dials), size);
            }
        }
    }
};

}  // namespace fastseg
