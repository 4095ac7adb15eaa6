// Transposing in registers, by squares whose side is 16 bytes, since shuffles across more are slow.
#pragma once

#include "lanes.h"

namespace fastseg {

template <class T>
constexpr int SIDE = 16 / sizeof(T);

// Vector: in each 16 bytes, the first (0) or second (1) halves of `a` and `b`, by turns.
template <int Which, class V, int... K>
WORD V interleaved(V a, V b, std::integer_sequence<int, K...>) {
    constexpr int N = SIDE<Element<V>>;
    return __builtin_shufflevector(
        a, b, (K / N * N + Which * N / 2 + K % N / 2 + K % 2 * lanes_of<V>)...);
}

// Transpose each of the squares that lie side by side in these vectors.
template <class V, int N>
WORD void transpose_squares(V (&lines)[N]) {
    constexpr auto lanes = std::make_integer_sequence<int, lanes_of<V>>{};
    repeat<__builtin_ctz(N)>([&](int) {
        V mixed[N];
        repeat<N / 2>([&](int k) {
            mixed[2 * k] = interleaved<0>(lines[k], lines[k + N / 2], lanes);
            mixed[2 * k + 1] = interleaved<1>(lines[k], lines[k + N / 2], lanes);
        });
        repeat<N>([&](int k) { lines[k] = mixed[k]; });
    });
}

// A vector from pieces of 16 bytes, each with its own address.
template <class T, class AddressOf>
WORD Vector<T> load_pieces(AddressOf address_of) {
    auto piece = [&](int k) { return load<Vector<float, 4>>(address_of(k)); };
    // Each of these instructions reads its piece from memory, and so needs no shuffle.
#if defined(__AVX512F__)
    __m512 whole = _mm512_insertf32x4(_mm512_castps128_ps512(piece(0)), piece(1), 1);
    return Vector<T>(_mm512_insertf32x4(_mm512_insertf32x4(whole, piece(2), 2), piece(3), 3));
#elif defined(__AVX2__)
    return Vector<T>(_mm256_set_m128(piece(1), piece(0)));
#else
    return Vector<T>(piece(0));
#endif
}

// Store one of them.
template <int Which, class V>
WORD void store_piece(void* to, V value) {
    constexpr int N = SIDE<Element<V>>;
#if defined(__AVX512F__)
    if constexpr (Which > 0) {
        return store(to, _mm512_extractf32x4_ps(__m512(value), Which));
    }
#elif defined(__AVX2__)
    if constexpr (Which > 0) {
        return store(to, half_of<1>(value));
    }
#endif
    store(to, pick_lanes<0, 1>(value, value, std::make_integer_sequence<int, N>{}));
}

// From as many packed rows as a vector has lanes, make a vector of each column. It reads and writes
// whole squares, and so up to three more columns.
template <class T>
WORD void rows_to_lanes(const T* rows, int64_t width, T* columns) {
    constexpr int N = SIDE<T>;
    for (int64_t first = 0; first < width; first += N) {
        Vector<T> lines[N];
        repeat<N>([&](int k) {
            const T* row = rows + k * width + first;
            lines[k] = load_pieces<T>([&](int piece) { return row + piece * N * width; });
        });
        transpose_squares(lines);
        repeat<N>([&](int k) { store(columns + (first + k) * lanes_of<Vector<T>>, lines[k]); });
    }
}

template <int Which = 0, class T, int N>
WORD void store_squares(const Vector<T> (&lines)[N], T* rows, int64_t width) {
    if constexpr (Which < VECTOR_BYTES / 16) {
        repeat<N>([&](int k) { store_piece<Which>(rows + k * width, lines[k]); });
        store_squares<Which + 1>(lines, rows + N * width, width);
    }
}

// The reverse. The last squares go first, since they may spill up to three items into the next row.
// After the last row, the caller must have room for that.
template <class T>
WORD void lanes_to_rows(const T* columns, int64_t width, T* rows) {
    constexpr int N = SIDE<T>;
    for (int64_t first = (width - 1) & -N; first >= 0; first -= N) {
        Vector<T> lines[N];
        repeat<N>([&](int k) {
            lines[k] = load<Vector<T>>(columns + (first + k) * lanes_of<Vector<T>>);
        });
        transpose_squares(lines);
        store_squares(lines, rows + first, width);
    }
}

}  // namespace fastseg
