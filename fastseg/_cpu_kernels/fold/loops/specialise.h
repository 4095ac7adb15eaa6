// Macros that give a Cython loop its own code for each fold, or for each length of strip.
#pragma once

#include "accumulator.h"

// A plain function that runs `loop` on a fresh accumulator of the type that `kind` points to.
// Flattening it is what keeps the accumulator in registers.
#define SPECIALISED(kind, loop)                        \
    [](auto... arguments) __attribute__((flatten)) {   \
        std::remove_pointer_t<decltype(kind)> lanes;   \
        return loop(&lanes, arguments...);             \
    }

// The same for a loop that only folds with some trait use. The others get a null pointer, and the
// loop is not even instantiated, which shortens the build.
#define SPECIALISED_IF(trait, kind, loop)                                 \
    [](auto* type) {                                                      \
        if constexpr (std::remove_pointer_t<decltype(type)>::trait) {     \
            return SPECIALISED(type, loop);                               \
        } else {                                                          \
            return nullptr;                                               \
        }                                                                 \
    }(kind)
#define SPECIALISED_IF_PLAIN(kind, loop) SPECIALISED_IF(Op::has_plain_result, kind, loop)
#define SPECIALISED_IF_DIRECT(kind, loop) SPECIALISED_IF(may_be_direct, kind, loop)
#define SPECIALISED_IF_DIRECT_PLAIN(kind, loop) SPECIALISED_IF(has_direct_plain_result, kind, loop)
#define SPECIALISED_IF_PACKED(kind, loop) SPECIALISED_IF(has_packed_loops, kind, loop)
#define SPECIALISED_IF_SCATTERED(kind, loop) SPECIALISED_IF(may_scatter, kind, loop)
#define SPECIALISED_IF_SCATTERED_PACKED(kind, loop) SPECIALISED_IF(may_scatter_packed, kind, loop)
#define SPECIALISED_IF_SCATTERED_COLUMN(kind, loop) SPECIALISED_IF(may_scatter_column, kind, loop)
#define SPECIALISED_IF_IN_PLACE(kind, loop) SPECIALISED_IF(may_scatter_in_place, kind, loop)
#define SPECIALISED_IF_WALKED(kind, loop) SPECIALISED_IF(may_walk, kind, loop)
#define SPECIALISED_IF_PADDED(kind, loop) SPECIALISED_IF(may_pad, kind, loop)
#define SPECIALISED_IF_GATHERED(kind, loop) SPECIALISED_IF(may_gather, kind, loop)
#define SPECIALISED_IF_PARTIAL(kind, loop) SPECIALISED_IF(widens_plainly, kind, loop)
#define SPECIALISED_IF_QUICK(kind, loop) SPECIALISED_IF(has_quick_shuffles, kind, loop)
#define SPECIALISED_IF_OUTCOME(kind, loop) SPECIALISED_IF(Op::has_outcome, kind, loop)

// A constant even before inlining, so that no loop is copied for a strip that the fold lacks.
#define IS_STRIP(lanes, vectors, count) \
    (std::remove_pointer_t<decltype(lanes)>::most_vectors == count || (vectors) == count)

// Call `loop(lanes, vectors, ...)` with `vectors` as a constant: 1, 3, or an even number up to 16.
#define WITH_CONSTANT(loop, lanes, vectors, ...)                     \
    (IS_STRIP(lanes, vectors, 1)    ? loop(lanes, 1, __VA_ARGS__)    \
     : IS_STRIP(lanes, vectors, 2)  ? loop(lanes, 2, __VA_ARGS__)    \
     : IS_STRIP(lanes, vectors, 3)  ? loop(lanes, 3, __VA_ARGS__)    \
     : IS_STRIP(lanes, vectors, 4)  ? loop(lanes, 4, __VA_ARGS__)    \
     : IS_STRIP(lanes, vectors, 6)  ? loop(lanes, 6, __VA_ARGS__)    \
     : IS_STRIP(lanes, vectors, 8)  ? loop(lanes, 8, __VA_ARGS__)    \
     : IS_STRIP(lanes, vectors, 10) ? loop(lanes, 10, __VA_ARGS__)   \
     : IS_STRIP(lanes, vectors, 12) ? loop(lanes, 12, __VA_ARGS__)   \
     : IS_STRIP(lanes, vectors, 14) ? loop(lanes, 14, __VA_ARGS__)   \
                                    : loop(lanes, 16, __VA_ARGS__))

// Call `loop(lanes, ..., size, whole)` with the constants for rows of up to 128 `bytes`: `whole`
// bytes of vectors of `size` bytes, and then a last vector, which may overlap the one before it.
#define IS_FLOAT32_ROW(lanes, bytes, count) (lanes->item_size() == 4 && (bytes) == count)
#define WITH_ROW_SIZE(loop, lanes, bytes, ...)                              \
    (IS_FLOAT32_ROW(lanes, bytes, 4)    ? loop(lanes, __VA_ARGS__, 4, 0)    \
     : (bytes) == 8                     ? loop(lanes, __VA_ARGS__, 8, 0)    \
     : IS_FLOAT32_ROW(lanes, bytes, 12) ? loop(lanes, __VA_ARGS__, 8, 8)    \
     : (bytes) == 16                    ? loop(lanes, __VA_ARGS__, 16, 0)   \
     : (bytes) < 32                     ? loop(lanes, __VA_ARGS__, 16, 16)  \
     : (bytes) == 32                    ? loop(lanes, __VA_ARGS__, 32, 0)   \
     : (bytes) <= 64                    ? loop(lanes, __VA_ARGS__, 32, 32)  \
     : (bytes) <= 96                    ? loop(lanes, __VA_ARGS__, 32, 64)  \
                                        : loop(lanes, __VA_ARGS__, 32, 96))
