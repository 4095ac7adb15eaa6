// The arithmetic of co-moments, written once for scalars and for vectors of columns.
//
// A member has two numbers: x and y for a covariance, or x and its weight for a variance. Sums are
// taken about an *anchor*. The result does not depend on the anchor, but it is only accurate if
// that is near the mean, and only exactly 0 for equal members if it is their value.
#pragma once

#include <limits>

#include "simd/lanes.h"

// Inlines a function's lambdas.
#define FLAT inline __attribute__((flatten))

namespace fastseg {

constexpr int FIELDS = 8;
using Doubles = Vector<double>;

struct Statistic {
    bool is_weighted;
    bool skipna;
    bool is_root;  // a correlation or standard deviation, rather than a covariance or variance
    double ddof;
    double empty;
};

template <class V>
WORD V finite_or(V value, V other) {
    return value - value == 0 ? value : other;
}

template <class V>
WORD V absolute(V value) {
    return bit_cast<V>(bit_cast<Bits<V>>(value) & INT64_MAX);
}

template <class V>
WORD V square_root(V value) {
    return build<V>([&](int index) { return __builtin_sqrt(lane(value, index)); });
}

// Whether a member takes part: a mask, or plain `true` if none can be skipped.
template <bool Weighted, bool Skips, class V>
WORD auto is_kept(V x, V second) {
    if constexpr (!Skips) {
        return true;
    } else if constexpr (Weighted) {
        return x == x;
    } else {
        return (x == x) & (second == second);
    }
}

// All zeros stand for no members. A NaN or infinite member leaves its `sum` NaN or infinite.
// _plans/moments.py reads the fields in this order.
template <class V, bool Weighted>
struct Moments {
    static constexpr int VARIABLES = Weighted ? 1 : 2;

    V weight;  // the sum of the weights, or the count
    V extra;   // the sum of the weights' magnitudes, or of the products of x's and y's distances
    V anchor[2];
    V sum[2];     // of the weighted distances from the anchor
    V square[2];  // likewise, of their squares

    WORD V mass() const { return Weighted ? extra : weight; }

    template <class Mask>
    WORD void add(V x, V second, Mask kept) {
        V from_x = kept ? x - anchor[0] : V{};
        if constexpr (Weighted) {
            V factor = kept ? second : V{};
            weight += factor;
            extra += absolute(factor);
            sum[0] += factor * from_x;
            square[0] += factor * from_x * from_x;
        } else {
            V from_y = kept ? second - anchor[1] : V{};
            weight += kept ? splat<V>(1) : V{};
            extra += from_x * from_y;
            sum[0] += from_x;
            sum[1] += from_y;
            square[0] += from_x * from_x;
            square[1] += from_y * from_y;
        }
    }

    // Both move to the mean of the two. With negative weights, it is a point short of the mean.
    WORD void merge(Moments other) {
        V mean[2] = {};
        for (int k = 0; k < VARIABLES; k++) {
            V base = other.mass() > mass() ? other.anchor[k] : anchor[k];
            V excess = sum_about(k, base) + other.sum_about(k, base);
            mean[k] = finite_or(base + excess / (mass() + other.mass()), base);
        }
        move_anchors(mean);
        other.move_anchors(mean);
        weight += other.weight;
        extra += other.extra;
        for (int k = 0; k < VARIABLES; k++) {
            sum[k] += other.sum[k];
            square[k] += other.square[k];
        }
    }

    WORD V value(const Statistic& statistic) const {
        V result;
        if constexpr (Weighted) {
            result = spread(0) / (weight - statistic.ddof);
            result = statistic.is_root ? square_root(result) : result;
        } else if (statistic.is_root) {
            result = correlation();
        } else {
            result = central(extra, 0, 1) / (weight - statistic.ddof);
        }
        double least = statistic.ddof > 0 ? statistic.ddof : 0;
        return weight <= least ? splat<V>(statistic.empty) : result;
    }

    // In memory, the fields are `stride` doubles apart.
    static WORD Moments at(const double* from, int64_t stride) {
        auto get = [&](int index) { return load<V>(from + index * stride); };
        return {get(0), get(1), {get(2), get(3)}, {get(4), get(5)}, {get(6), get(7)}};
    }

    WORD void put(double* to, int64_t stride) const {
        V fields[] = {weight, extra, anchor[0], anchor[1], sum[0], sum[1], square[0], square[1]};
        repeat<FIELDS>([&](int index) { store(to + index * stride, fields[index]); });
    }

    WORD V sum_about(int k, V point) const { return sum[k] + weight * (anchor[k] - point); }

    WORD void move_anchors(const V* points) {
        V gap[2] = {anchor[0] - points[0], anchor[1] - points[1]};
        if constexpr (!Weighted) {
            extra = shifted(extra, gap[0] * (sum[1] + weight * gap[1]) + gap[1] * sum[0]);
        }
        for (int k = 0; k < VARIABLES; k++) {
            square[k] = shifted(square[k], gap[k] * (2 * sum[k] + weight * gap[k]));
            sum[k] += weight * gap[k];
            anchor[k] = points[k];
        }
    }

    // A sum that has overflowed stays infinite, rather than meeting the opposite infinity.
    static WORD V shifted(V total, V change) { return total - total == 0 ? total + change : total; }

    // A sum of products about the anchors of variables a and b, as the same about their means.
    WORD V central(V products, int a, int b) const {
        V zero_or_nan = (sum[a] - sum[a]) + (sum[b] - sum[b]);
        return products - finite_or(sum[a] * (sum[b] / weight), zero_or_nan);
    }

    // Without negative weights, only rounding can make this negative.
    WORD V spread(int k) const {
        V squares = central(square[k], k, k);
        return (squares < 0) & (weight == mass()) ? V{} : squares;
    }

    WORD V correlation() const {
        using Limits = std::numeric_limits<double>;
        auto is_normal = [](V size) { return (size >= Limits::min()) & (size <= Limits::max()); };
        V of_x = spread(0);
        V of_y = spread(1);
        // One root makes corr(x, x) exactly 1. Two stay in range where the product does not.
        V norm = is_normal(of_x * of_y) ? square_root(of_x * of_y)
                                        : square_root(of_x) * square_root(of_y);
        V ratio = central(extra, 0, 1) / norm;
        ratio = ratio > 1 ? splat<V>(1) : ratio;
        ratio = ratio < -1 ? splat<V>(-1) : ratio;
        return is_normal(of_x) & is_normal(of_y) ? ratio : splat<V>(Limits::quiet_NaN());
    }
};

struct Members {
    const double* x;
    const double* second;  // like x, but weights have one column
    int64_t count;
    int64_t width;
};

// Members one at a time, into a table.

constexpr int CELLS_AHEAD = 32;

// This changes whenever a mass reaches a power of 16, and when it leaves 0.
WORD uint64_t order_of(double mass) {
    return (bit_cast<uint64_t>(mass) + (uint64_t(1) << 52)) >> 54;
}

template <bool Weighted>
__attribute__((noinline)) void add_and_anchor(Moments<double, Weighted>* cell, double x,
                                              double second) {
    Moments<double, Weighted> member = {};
    Moments<double, Weighted>* target = cell->mass() == 0 ? cell : &member;
    target->anchor[0] = x;
    target->anchor[1] = Weighted ? 0 : second;
    target->add(x, second, true);
    if (target != cell) {
        cell->merge(member);
    }
}

// What `add` does, two fields at a time.
template <bool Weighted>
WORD void add_to_fields(Moments<double, Weighted>* cell, double x, double second) {
    using Two = Vector<double, 2>;
    if constexpr (Weighted) {
        cell->add(x, second, true);
    } else {
        Two distances = Two{x, second} - load<Two>(cell->anchor);
        Two counted = {1, distances[0] * distances[1]};
        store(&cell->weight, load<Two>(&cell->weight) + counted);
        store(cell->sum, load<Two>(cell->sum) + distances);
        store(cell->square, load<Two>(cell->square) + distances * distances);
    }
}

// An anchor is kept while the members that placed it are a sixteenth of the mass, or more.
template <bool Weighted, bool Skips>
WORD void add_to_cell(Moments<double, Weighted>* cell, double x, double second) {
    if (!is_kept<Weighted, Skips>(x, second)) {
        return;
    }
    double mass = cell->mass() + (Weighted ? __builtin_fabs(second) : 1);
    if (__builtin_expect(order_of(mass) != order_of(cell->mass()), 0)) {
        add_and_anchor(cell, x, second);
    } else {
        add_to_fields(cell, x, second);
    }
}

template <bool Weighted, bool Skips>
__attribute__((noinline)) void add_to_cells(double* table, const int32_t* segments,
                                            Members members) {
    constexpr int BATCH = 8;  // addresses that are found first: see runtime/arrays.pxi
    auto cells = reinterpret_cast<Moments<double, Weighted>*>(table);
    int64_t done = 0;
    for (; done + BATCH <= members.count; done += BATCH) {
        Moments<double, Weighted>* batch[BATCH];
        repeat<BATCH>([&](int k) {
            prefetch(cells + segments[done + k + CELLS_AHEAD]);
            batch[k] = cells + __atomic_load_n(segments + done + k, __ATOMIC_RELAXED);
        });
#pragma GCC unroll 8
        for (int k = 0; k < BATCH; k++) {
            add_to_cell<Weighted, Skips>(batch[k], members.x[done + k], members.second[done + k]);
        }
    }
    for (; done < members.count; done++) {
        add_to_cell<Weighted, Skips>(cells + segments[done], members.x[done], members.second[done]);
    }
}

// There must be CELLS_AHEAD more segments than members.
inline void add_to_table(const Statistic& statistic, double* table, const int32_t* segments,
                         Members members) {
    auto weighted = statistic.skipna ? add_to_cells<true, true> : add_to_cells<true, false>;
    auto paired = statistic.skipna ? add_to_cells<false, true> : add_to_cells<false, false>;
    (statistic.is_weighted ? weighted : paired)(table, segments, members);
}

// Many members of one run, from buffers that may be read a vector past their end. A first pass
// finds the mean, as a distance from one of the members, and a second takes the sums about it.

// A single column, with a member in each lane.
template <bool Weighted, bool Skips>
WORD Moments<double, Weighted> sums_down_column(const Members& members, double x, double y) {
    constexpr int LANES = lanes_of<Doubles>;
    Moments<Doubles, Weighted> lanes = {{}, {}, {splat<Doubles>(x), splat<Doubles>(y)}, {}, {}};
    int64_t k = 0;
    for (; k + LANES < members.count; k += LANES) {
        auto first = load<Doubles>(members.x + k);
        auto second = load<Doubles>(members.second + k);
        lanes.add(first, second, is_kept<Weighted, Skips>(first, second));
    }
    auto first = load<Doubles>(members.x + k);
    auto second = load<Doubles>(members.second + k);
    auto exists = lane_numbers<Doubles>() < double(members.count - k);
    if constexpr (Skips) {
        exists &= is_kept<Weighted, Skips>(first, second);
    }
    lanes.add(first, second, exists);
    return {
        sum_of_lanes(lanes.weight),
        sum_of_lanes(lanes.extra),
        {x, y},
        {sum_of_lanes(lanes.sum[0]), sum_of_lanes(lanes.sum[1])},
        {sum_of_lanes(lanes.square[0]), sum_of_lanes(lanes.square[1])},
    };
}

template <bool Weighted, class V>
WORD V second_of(const Members& members, int64_t k) {
    return Weighted ? splat<V>(members.second[k]) : load<V>(members.second + k * members.width);
}

// The sums of a single column if V is a scalar, and otherwise of a column in each lane.
template <bool Weighted, bool Skips, class V>
WORD Moments<V, Weighted> sums_about(const Members& members, V x, V y) {
    if constexpr (lanes_of<V> == 1) {
        return sums_down_column<Weighted, Skips>(members, x, y);
    } else {
        Moments<V, Weighted> sums = {{}, {}, {x, y}, {}, {}};
        for (int64_t k = 0; k < members.count; k++) {
            V first = load<V>(members.x + k * members.width);
            V second = second_of<Weighted, V>(members, k);
            sums.add(first, second, is_kept<Weighted, Skips>(first, second));
        }
        return sums;
    }
}

template <bool Weighted, bool Skips, class V>
WORD Moments<V, Weighted> moments_of(const Members& members) {
    // Start from a member that counts.
    V x = {};
    V y = {};
    for (int64_t k = 0; k < members.count; k++) {
        V first = load<V>(members.x + k * members.width);
        V second = second_of<Weighted, V>(members, k);
        if (Weighted && members.second[k] == 0) {
            continue;
        }
        auto kept = is_kept<Weighted, Skips>(first, second);
        x = kept ? first : x;
        y = kept ? second : y;
        if constexpr (!Skips || lanes_of<V> == 1) {
            if (kept) {
                break;
            }
        }
    }
    // As in a table, a member that is a sixteenth of the mass will do as the anchor.
    if (Weighted || members.count > 16) {
        auto rough = sums_about<Weighted, Skips>(members, x, y);
        x = finite_or(x + rough.sum[0] / rough.mass(), x);
        y = Weighted ? V{} : finite_or(y + rough.sum[1] / rough.mass(), y);
    }
    return sums_about<Weighted, Skips>(members, x, y);
}

// *Totals* are the moments of some columns, field by field: `stride` is 1 for data of one column,
// and otherwise a whole number of vectors. This calls `visit(moments, column)` for each column or
// vector of them, where `moments` only shows the type.
template <class Visit>
WORD void for_columns(const Statistic& statistic, int64_t width, int64_t stride, Visit visit) {
    if (stride == 1) {
        return statistic.is_weighted ? visit(Moments<double, true>{}, 0)
                                     : visit(Moments<double, false>{}, 0);
    }
    for (int64_t column = 0; column < width; column += lanes_of<Doubles>) {
        statistic.is_weighted ? visit(Moments<Doubles, true>{}, column)
                              : visit(Moments<Doubles, false>{}, column);
    }
}

// Merge at least one member into totals, or overwrite those if they are `fresh`.
FLAT void add_members(const Statistic& statistic, Members members, double* totals, int64_t stride,
                      bool fresh) {
    auto add = [&]<class V, bool Weighted>(Moments<V, Weighted> total, int64_t column) {
        Members own = members;
        own.x += column;
        own.second += Weighted ? 0 : column;
        total = statistic.skipna ? moments_of<Weighted, true, V>(own)
                                 : moments_of<Weighted, false, V>(own);
        if (!fresh) {
            total.merge(total.at(totals + column, stride));
        }
        total.put(totals + column, stride);
    };
    for_columns(statistic, members.width, stride, add);
}

FLAT void merge_totals(const Statistic& statistic, double* totals, const double* other,
                       int64_t width, int64_t stride) {
    for_columns(statistic, width, stride, [&](auto total, int64_t column) {
        total = total.at(totals + column, stride);
        total.merge(total.at(other + column, stride));
        total.put(totals + column, stride);
    });
}

// This may write a vector past `width` values.
FLAT void finish_totals(const Statistic& statistic, const double* totals, int64_t width,
                        int64_t stride, double* values) {
    for_columns(statistic, width, stride, [&](auto total, int64_t column) {
        store(values + column, total.at(totals + column, stride).value(statistic));
    });
}

}  // namespace fastseg
