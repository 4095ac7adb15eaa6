// Transposing a small square of items in registers.
#pragma once

#include "simd/lanes.h"

namespace fastseg {

// Vector: the first (0) or second (1) halves of `a` and `b`, a lane from each by turns.
template <int Which, class V, int... K>
WORD V interleaved(V a, V b, std::integer_sequence<int, K...>) {
    constexpr int N = lanes_of<V>;
    return __builtin_shufflevector(a, b, (Which * N / 2 + K / 2 + K % 2 * N)...);
}

// The square's side is 16 bytes, since shuffles across more are slow.
template <class Item>
WORD void transpose_square(const Item* from, int64_t from_stride, Item* to, int64_t to_stride) {
    constexpr int N = 16 / sizeof(Item);
    constexpr auto lanes = std::make_integer_sequence<int, N>{};
    using V = Vector<Item, N>;
    V lines[N];
    repeat<N>([&](int k) { lines[k] = load<V>(beyond(from, k * from_stride)); });
    repeat<__builtin_ctz(N)>([&](int) {
        V mixed[N];
        repeat<N / 2>([&](int k) {
            mixed[2 * k] = interleaved<0>(lines[k], lines[k + N / 2], lanes);
            mixed[2 * k + 1] = interleaved<1>(lines[k], lines[k + N / 2], lanes);
        });
        repeat<N>([&](int k) { lines[k] = mixed[k]; });
    });
    repeat<N>([&](int k) { store(reinterpret_cast<char*>(to) + k * to_stride, lines[k]); });
}

}  // namespace fastseg
