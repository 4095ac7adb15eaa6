// Transposing a small square of items in memory.
#pragma once

#include "simd/squares.h"

namespace fastseg {

template <class Item>
WORD void transpose_square(const Item* from, int64_t from_stride, Item* to, int64_t to_stride) {
    constexpr int N = SIDE<Item>;
    using V = Vector<Item, N>;
    V lines[N];
    repeat<N>([&](int k) { lines[k] = load<V>(beyond(from, k * from_stride)); });
    transpose_squares(lines);
    repeat<N>([&](int k) { store(reinterpret_cast<char*>(to) + k * to_stride, lines[k]); });
}

}  // namespace fastseg
