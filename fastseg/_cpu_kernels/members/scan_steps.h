// One step of each `Scan`, for float64 or int64 totals. Callers pass `kind` as a constant, so each
// kind gets loops of its own.
#pragma once

#include <limits>

#include "simd/convert.h"

namespace fastseg {

enum Scan { ADD, MULTIPLY, LEAST, GREATEST, LATEST };

struct Stepping {
    Scan kind;
    int skipna;
    int is_time;
    int flips_sign;  // so that uint64 compares as int64
};

// The pointer is unused: Cython deduces T from it.
template <class T>
WORD T start_of(Scan kind, Stepping how, const T*) {
    using Limits = std::numeric_limits<T>;
    if (kind == ADD || kind == MULTIPLY) {
        return kind == MULTIPLY;
    } else if constexpr (std::is_floating_point_v<T>) {
        const T bound = kind == LEAST ? Limits::infinity() : -Limits::infinity();
        return kind == LATEST ? Limits::quiet_NaN() : bound;
    } else {
        return kind == LEAST ? Limits::max() : Limits::min() + (kind == GREATEST && how.is_time);
    }
}

// `chosen` where `option` and `mask` both hold. Only the option may be a branch, since missing
// values come at random.
template <class Mask, class V>
WORD V choose_if(bool option, Mask mask, V chosen, V otherwise) {
    if (!option) {
        return otherwise;
    } else if constexpr (lanes_of<V> == 1) {
        return blend(-int64_t(mask), chosen, otherwise);
    } else {
        return mask ? chosen : otherwise;
    }
}

// Return the next total, and replace the value by its member's result.
template <class V>
WORD V step_lanes(Scan kind, Stepping how, V total, V& value) {
    using T = Element<V>;
    constexpr bool is_real = std::is_floating_point_v<T>;
    const bool has_gaps = is_real || how.is_time;
    auto is_gap = [](V x) {
        if constexpr (is_real) {
            return x != x;
        } else {
            return x == INT64_MIN;
        }
    };
    const V given = value;
    if (kind == LATEST) {
        return value = choose_if(has_gaps, is_gap(given), total, given);
    }
    const V start = splat<V>(start_of<T>(kind, how, nullptr));
    const V term = choose_if(has_gaps && how.skipna, is_gap(given), start, given);
    V after;
    if (kind == ADD || kind == MULTIPLY) {
        after = kind == ADD ? total + term : total * term;
    } else {
        after = kind == LEAST ? (term < total ? term : total) : (term > total ? term : total);
        after = choose_if(is_real, is_gap(term), term, after);
    }
    if constexpr (!is_real) {
        const auto had_gap = is_gap(total);
        after = choose_if(has_gaps, had_gap | is_gap(term), splat<V>(INT64_MIN), after);
    }
    value = choose_if(has_gaps, is_gap(given), given, after);
    return after;
}

template <class T>
WORD T step(Scan kind, Stepping how, T total, T* value) {
    if constexpr (std::is_floating_point_v<T>) {
        // A scalar float has no choice without a branch.
        auto both = splat<Vector<T, 2>>(*value);
        total = step_lanes(kind, how, splat<Vector<T, 2>>(total), both)[0];
        *value = both[0];
        return total;
    } else {
        return step_lanes(kind, how, total, *value);
    }
}

// Whole vectors, and then at most one of each smaller size. A masked or overlapping one would make
// the next row's loads wait for this row's stores.
template <class T, int N = VECTOR_BYTES / sizeof(T)>
WORD void step_row(Scan kind, Stepping how, T* totals, T* row, int64_t width) {
    if constexpr (N == 1) {
        *totals = step(kind, how, *totals, row);
    } else {
        while (width >= N) {
            auto values = load<Vector<T, N>>(row);
            store(totals, step_lanes(kind, how, load<Vector<T, N>>(totals), values));
            store(row, values);
            totals += N;
            row += N;
            width -= N;
            if (N * sizeof(T) < VECTOR_BYTES) {
                break;  // which tells the compiler that a smaller size needs no loop
            }
        }
        if (width) {
            step_row<T, N / 2>(kind, how, totals, row, width);
        }
    }
}

}  // namespace fastseg
