// What is fixed for one fold over one stored type: its vectors, and which loops it has.
#pragma once

#include "folds.h"

namespace fastseg {

template <class Op, class T>
struct Traits {
    using Narrow = typename Op::Narrow;
    using Wide = typename Op::Wide;
    static constexpr int parts = Op::parts;
    static constexpr int N = sizeof(Narrow) > 8 ? 1 : VECTOR_BYTES / sizeof(Narrow);
    using V = Vector<Narrow, N>;

    // A cheap step needs four chains to hide its latency; a costly one would only spill them.
    static constexpr int vectors =
        Op::has_plain_result || (std::is_same_v<Op, Truth<T>> && N > 1) ? 4 : 1;

    static constexpr bool is_extreme = std::is_base_of_v<Extreme<T>, Op>;

    // Each pass over a segment misses a branch, and reads memory out of order, so floats have
    // longer strips. Their sums, the commonest folds, take a row of 128 in one pass with AVX2.
    static constexpr bool is_sum =
        std::is_same_v<Op, FloatSum<T>> || std::is_same_v<Op, WeightedSum<T>>;
    static constexpr int most_vectors =
        vectors == 4 && std::is_floating_point_v<T> ? (is_sum ? 16 : 8) : vectors;

    // A fold with an outcome takes two or four in `write_short_outcomes` alone.
    static constexpr int strip_room = Op::has_outcome ? 4 : most_vectors;

    static constexpr bool widens_plainly = Op::has_plain_result && !std::is_same_v<Narrow, Wide>;

    // Loops that no job could reach, or that gain little, are left out to keep the install small.
    static constexpr bool may_be_direct = !(Op::has_plain_result && Op::weighted);
    // AVX2's loops take all of such a fold's jobs but a few kinds: see `prefers_avx2`.
    static constexpr bool borrows_loops =
        LEVEL_RANK == 2 && Op::has_plain_result && std::is_floating_point_v<T> && !Op::weighs_heads;
    static constexpr bool may_scatter = !Op::weighs_heads && !borrows_loops;
    static constexpr bool may_scatter_column = may_be_direct && !borrows_loops;
    static constexpr bool may_pad = Op::has_plain_result && !borrows_loops;
    static constexpr bool has_direct_plain_result = Op::has_plain_result && may_be_direct;
    static constexpr bool may_scatter_packed = has_direct_plain_result && may_scatter;
    static constexpr bool has_packed_loops = has_direct_plain_result && std::is_floating_point_v<T>;
    static constexpr bool may_scatter_in_place = has_packed_loops && VECTOR_BYTES == 32;
    // A minimum or maximum walks only as a `FlaggingExtreme`, and gives up at NaN.
    static constexpr bool may_walk = may_scatter_in_place && !std::is_same_v<Op, Extreme<T>>;
    static constexpr bool may_gather =
        has_packed_loops && VECTOR_BYTES > 16 && (is_sum || !borrows_loops);
    static constexpr bool has_quick_shuffles =
        Op::has_plain_result && !Op::weighted && std::is_same_v<T, Narrow> && sizeof(T) >= 4;
};

}  // namespace fastseg
