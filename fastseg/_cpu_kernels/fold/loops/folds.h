// The folds. Each defines four functions on a state: `start` makes an empty one, `step` adds a
// member, `merge` adds another state, and `finish` writes the result.
//
// A state has `parts` numbers. Its step runs in the `Narrow` type for a few dozen rows, and the
// result is merged into a total of the `Wide` type. `finish` writes one element and says whether
// it had anything to write; the caller writes the empty value if not. A fold with a float result
// may state its last step as an `outcome`, which also takes vectors. One whose scalar step has
// costly branches may add `try_quick_step`, which does the same to a total in memory, or declines.
#pragma once

#include "simd/exponential.h"
#include "recipe.h"

namespace fastseg {

// The recipe's options as vectors, so that a step needs no branch.
template <class V>
struct Dials {
    V order;  // multiplies floats and is XORed with integers, turning a minimum into a maximum
    V skipna;
    V squares;
    bool is_anchored;  // whether a variance's state has started with its first member as anchor
};

template <class V>
WORD V ordered(V x, V order) {
    if constexpr (!std::is_floating_point_v<Element<V>>) {
        return x ^ order;
    } else if constexpr (lanes_of<V> == 1) {
        return x * order;
    } else {
        // Flipping the sign bit leaves the multipliers' ports to the comparisons.
        return V(Bits<V>(x) ^ (Bits<V>(order) & Bits<V>(-V{})));
    }
}

template <class V>
WORD auto is_kept(V x, const Dials<V>& dials) {
    return (x == x) | (dials.skipna == V{});
}

template <class T>
constexpr bool is_real = std::is_floating_point_v<T> || is_half<T>;

template <class T>
using Working = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T>
constexpr T lowest() {
    if constexpr (std::is_floating_point_v<T>) {
        return -__builtin_inf();
    } else {
        return T(uint64_t(1) << (8 * sizeof(T) - 1));
    }
}

// Unsigned integers share the signed ones' code: flipping the top bit puts them in the same order.
template <class T>
WORD int64_t order_for(const Recipe& recipe) {
    if constexpr (std::is_integral_v<T>) {
        return (recipe.is_unsigned ? lowest<T>() : 0) ^ (recipe.reversed ? -1 : 0);
    } else {
        return recipe.reversed ? -1 : 1;
    }
}

template <class V>
struct Outcome {
    V value;
    V side;
    V members;  // 0 if it is empty
};

WORD bool write_outcome(Outcome<double> outcome, const Recipe& recipe, char* out, double& side) {
    write_real(recipe, out, outcome.value);
    side = outcome.side;
    return outcome.members;
}

template <class V>
WORD V square_root(V value) {
    return build<V>([&](int k) { return Element<V>(__builtin_sqrt(lane(value, k))); });
}

// `divisor_for`, with a count in each lane.
template <class V>
WORD V divisors_for(Finish finish, V counts) {
    return finish == SQRT_N ? square_root(counts) : counts;
}

// Which of two NaNs a sum keeps is the compiler's choice, and may differ between loops or lanes.
template <class V>
WORD V with_one_nan(V value) {
    if constexpr (std::is_floating_point_v<Element<V>>) {
        return value == value ? value : splat<V>(__builtin_nan(""));
    } else {
        return value;
    }
}

// `merge`, for states of one part.
template <class Op, class V>
WORD V joined(V earlier, V later) {
    Op::merge(&earlier, &later);
    return earlier;
}

template <class NarrowType, class WideType = NarrowType, int Parts = 1>
struct Fold {
    using Narrow = NarrowType;
    using Wide = WideType;
    static constexpr int parts = Parts;
    static constexpr bool weighted = false;
    static constexpr bool weighs_channels = false;
    static constexpr bool weighs_heads = false;
    static constexpr bool has_outcome = false;
    static constexpr bool has_quick_step = false;
    static constexpr bool has_two_passes = false;
    // Whether a result of the data's dtype is `plain` of the state, with no scalar last step.
    static constexpr bool has_plain_result = false;

    template <class V>
    static WORD void start(V* state) {
#pragma GCC unroll 4
        for (int part = 0; part < Parts; part++) {
            state[part] = V{};
        }
    }

    template <class V>
    static WORD void merge(V* state, const V* other) {
#pragma GCC unroll 4
        for (int part = 0; part < Parts; part++) {
            state[part] += other[part];
        }
    }

    // For unweighted plain folds: two steps, of which only one waits for the state.
    template <class V>
    static WORD void step_twice(V* state, V x, V y, const Dials<V>&) {
        state[0] += x + y;
    }

    template <class V>
    static WORD V plain(V state, const Dials<V>&) {
        return state;
    }
};

#define STEP \
    template <class V> \
    static WORD void step(V* state, V x, V weight, V position, const Dials<V>& dials)
#define START template <class V> static WORD void start(V* state)
#define MERGE template <class V> static WORD void merge(V* state, const V* other)
#define OUTCOME \
    static constexpr bool has_outcome = true; \
    template <class V> static WORD Outcome<V> outcome(const V* total, const Recipe& recipe)
#define FINISH \
    template <class Wide> \
    static WORD bool finish(const Wide* total, int64_t count, const Recipe& recipe, char* out, \
                            double& side)

template <class T>
struct FloatSum : Fold<Working<T>, double> {
    static constexpr bool has_plain_result = true;

    STEP { state[0] += x; }
    FINISH {
        if (recipe.finish == TOTAL) {
            write_real(recipe, out, total[0]);
        } else {
            write_real(recipe, out, total[0] / divisor_for<double>(recipe.finish, count));
        }
        return count;
    }
};

template <class T>
struct WeightedSum : FloatSum<T> {
    static constexpr bool weighted = true;

    STEP { state[0] = multiply_add(x, weight, state[0]); }
};

// The same with a weight for each value. A member's "weight" is then the distance in bytes from its
// values to their weights.
template <class T>
struct ChannelSum : WeightedSum<T> {
    static constexpr bool weighs_channels = true;
};

// The same with a weight for each head. A member's "weight" is then the distance in bytes from its
// values to their entries in the table of fold/heads.pxi, and after that its weights.
template <class T>
struct HeadSum : WeightedSum<T> {
    static constexpr bool weighs_heads = true;
};

// A sum and its divisor: (sum of w * x, sum of w or w**2, members), leaving out NaN if asked.
template <class T>
struct Tally : Fold<Working<T>, double, 3> {
    static constexpr bool weighted = true;

    STEP {
        auto kept = is_kept(x, dials);
        state[0] += kept ? x * weight : V{};
        state[1] += kept ? weight * (dials.squares == V{} ? splat<V>(1) : weight) : V{};
        state[2] += kept ? splat<V>(1) : V{};
    }
    OUTCOME {
        V divisor = recipe.finish == MEAN ? total[1] : splat<V>(1);
        if (recipe.finish == SQRT_N) {
            divisor = square_root(total[1]);
        }
        return {total[0] / divisor, divisor, divisor == 0 ? V{} : total[2]};
    }
    FINISH {
        if (recipe.finish == COUNT) {
            write_integer(recipe, out, int64_t(total[2]));
            return true;
        }
        return write_outcome(outcome(total, recipe), recipe, out, side);
    }
};

// In float64, where the square of a narrower float can neither overflow nor underflow.
template <class T>
struct SumOfSquares : Fold<double> {
    STEP { state[0] = multiply_add(x, x, state[0]); }
    FINISH {
        write_real(recipe, out, recipe.finish == ROOT ? __builtin_sqrt(total[0]) : total[0]);
        return count;
    }
};

template <class Integer>
__attribute__((noinline)) bool finish_integer_sum(Integer sum, int64_t count, const Recipe& recipe,
                                                  char* out) {
    if (recipe.finish == TOTAL || recipe.finish == COUNT) {
        write_integer(recipe, out, recipe.finish == TOTAL ? int64_t(sum) : count);
    } else if (recipe.out_type >= FLOAT16) {
        write_real(recipe, out, double(sum) / divisor_for<double>(recipe.finish, count));
    } else if (sum == int32_t(sum) && count == int32_t(count) && count) {
        write_integer(recipe, out, int32_t(sum) / int32_t(count));  // a much quicker division
    } else if (count) {
        write_integer(recipe, out, int64_t(sum / count));
    }
    return count || recipe.finish == COUNT;
}

template <class T>
struct IntegerSum : Fold<std::conditional_t<sizeof(T) <= 2, int32_t, int64_t>, int64_t> {
    static constexpr bool has_plain_result = true;

    STEP { state[0] += x; }
    FINISH { return finish_integer_sum(total[0], count, recipe, out); }
};

// For a sum in the data's own dtype, which needs no wider lanes.
template <class T>
struct WrappingSum : Fold<T> {
    static constexpr bool has_plain_result = true;

    STEP { state[0] += x; }
    FINISH {
        store(out, total[0]);
        return count;
    }
};

// For means whose sum may not fit in 64 bits.
template <class T>
struct ExactSum : Fold<__int128> {
    STEP { state[0] += x; }
    FINISH { return finish_integer_sum(total[0], count, recipe, out); }
};

template <class T>
struct IntegerProduct : Fold<int64_t> {
    START { state[0] = splat<V>(1); }
    STEP { state[0] *= x; }
    MERGE { state[0] *= other[0]; }
    FINISH {
        write_integer(recipe, out, total[0]);
        return count;
    }
};

// (product, whether it has members) of floats or complex numbers, leaving out NaN if asked.
template <class T>
struct FloatProduct : Fold<std::conditional_t<is_real<T>, double, complex128>,
                             std::conditional_t<is_real<T>, double, complex128>, 2> {
    START {
        state[0] = splat<V>(1);
        state[1] = V{};
    }
    STEP {
        if constexpr (is_real<T>) {
            auto kept = is_kept(x, dials);
            state[0] = kept ? state[0] * x : state[0];
            state[1] = kept ? splat<V>(1) : state[1];
        } else if (is_kept(x, dials)) {
            V factor[] = {x, 1};
            merge(state, factor);
        }
    }
    MERGE {
        if constexpr (is_real<T>) {
            state[0] *= other[0];
            state[1] += other[1];
        } else if (other[1] != 0) {
            // Even a factor of 1 would turn an infinite part into NaN.
            state[0] = state[1] != 0 ? state[0] * other[0] : other[0];
            state[1] = 1;
        }
    }
    FINISH {
        if constexpr (is_real<T>) {
            write_real(recipe, out, total[0]);
        } else if (recipe.out_type == COMPLEX64) {
            store_as<complex64>(out, total[0]);
        } else {
            store(out, total[0]);
        }
        return total[1] != 0;
    }
};

template <class V>
WORD V larger_or_nan(V best, V x) {
    best = larger(x, best);
    if constexpr (lanes_of<V> == 1) {
        return x != x ? x : best;
    } else {
        return V(Bits<V>(best) | (x != x));  // all ones is a NaN, and quicker than a blend
    }
}

template <class T>
struct Extreme : Fold<std::conditional_t<is_half<T>, float, T>> {
    static constexpr bool has_plain_result = true;

    START { state[0] = splat<V>(lowest<Element<V>>()); }
    STEP { state[0] = larger_or_nan(state[0], ordered(x, dials.order)); }
    MERGE { state[0] = larger_or_nan(state[0], other[0]); }
    template <class V>
    static WORD void step_twice(V* state, V x, V y, const Dials<V>& dials) {
        x = ordered(x, dials.order);
        y = ordered(y, dials.order);
        state[0] = V(Bits<V>(larger(larger(y, x), state[0])) | is_either_nan(x, y));
    }
    template <class V>
    static WORD V plain(V state, const Dials<V>& dials) {
        return ordered(state, dials.order);
    }
    FINISH {
        Wide extreme = ordered(total[0], Wide(order_for<T>(recipe)));
        if constexpr (is_real<T>) {
            write_real(recipe, out, extreme);
        } else {
            store(out, extreme);
        }
        return count;
    }
};

// The same in half the instructions. Its vectors drop NaN, and leave only the INVALID flag to show
// for it, so the caller must look at that, and fold again with `Extreme` if it is raised.
template <class T>
struct FlaggingExtreme : Extreme<T> {
    STEP { state[0] = joined(state[0], ordered(x, dials.order)); }
    MERGE { state[0] = joined(state[0], other[0]); }
    template <class V>
    static WORD void step_twice(V* state, V x, V y, const Dials<V>& dials) {
        state[0] = joined(state[0], joined(ordered(x, dials.order), ordered(y, dials.order)));
    }
    template <class V>
    static WORD V joined(V best, V x) {
        return sizeof(V) >= 16 ? larger(x, best) : larger_or_nan(best, x);
    }
};

// (extreme, members that equal it), leaving out NaN if asked.
template <class T>
struct TiedExtreme : Fold<Working<T>, double, 2> {
    START {
        state[0] = splat<V>(lowest<Element<V>>());
        state[1] = V{};
    }
    STEP {
        auto kept = is_kept(x, dials);
        V member[] = {kept ? x * dials.order : state[0], kept ? splat<V>(1) : V{}};
        merge(state, member);
    }
    MERGE {
        V ties = other[0] > state[0] ? V{} : state[1];
        state[1] = ties + (other[0] < state[0] ? V{} : other[1]);
        state[0] = larger_or_nan(state[0], other[0]);
    }
    OUTCOME { return {total[0] * double(order_for<T>(recipe)), total[1], total[1]}; }
    FINISH { return write_outcome(outcome(total, recipe), recipe, out, side); }
};

using Pair = Vector<double, 2>;

// (extreme, its position or -1).
template <class T>
struct ArgExtreme : Fold<std::conditional_t<is_real<T>, double, int64_t>,
                         std::conditional_t<is_real<T>, double, int64_t>, 2> {
    START {
        state[0] = splat<V>(lowest<Element<V>>());
        state[1] = splat<V>(-1);
    }
    STEP {
        x = ordered(x, dials.order);
        if constexpr (lanes_of<V> == 1) {
            if (__builtin_expect(x < state[0], 1)) {
                return;
            }
        }
        // The next step waits only for `larger`. The position is worked out beside that chain.
        const V before = state[0];
        state[0] = ((x != x) & (dials.skipna == V{})) ? x : larger(x, before);
        // A first member counts even if it equals the start.
        state[1] = state[1] < 0 ? (is_kept(x, dials) ? position : state[1]) : state[1];
        state[1] = ((state[0] != before) & (before == before)) ? position : state[1];
    }

    static constexpr bool has_quick_step = is_real<T>;
    static WORD bool try_quick_step(char* cell, double x, int64_t position, bool is_far,
                                    const Dials<double>& dials) {
        const double key = ordered(x, dials.order);
        if (!is_far) {
            // One branch passes the lesser members, and any NaN that is to be skipped.
            const double best = load<double>(cell);
            const bool skips_nan = bit_cast<int64_t>(dials.skipna);
            return __builtin_expect(skips_nan ? !(key >= best) : key < best, 1);
        }
        // A far table has few members per segment, so a branch on each new extreme is often missed.
        if (__builtin_expect(!(key > lowest<double>()), 0)) {
            return false;
        }
        const Pair state = load<Pair>(cell);
        store(cell, splat<Pair>(key) > splat<Pair>(state[0]) ? Pair{key, double(position)} : state);
        return true;
    }

    MERGE {
        auto is_nan = other[0] != other[0];
        auto beats = (other[0] > state[0]) | (is_nan & (state[0] == state[0]));
        auto ties = (other[0] == state[0]) | (is_nan & (state[0] != state[0]));
        auto wins = (other[1] >= 0) & (beats | (ties & (other[1] < state[1])) | (state[1] < 0));
        state[0] = wins ? other[0] : state[0];
        state[1] = wins ? other[1] : state[1];
    }
    FINISH {
        store(out, int64_t(total[1]));
        return total[1] >= 0;
    }
};

// Whether any member is true or, reversed, false. T is an integer of the data's size.
template <class T>
struct Truth : Fold<T> {
    STEP {
        // Here `order` holds the bits that count, and `squares` is 1 where zeros are looked for.
        state[0] |= (x & dials.order) == 0 ? dials.squares : dials.squares ^ 1;
    }
    MERGE { state[0] |= other[0]; }
    FINISH {
        *out = (total[0] != 0) != recipe.reversed;
        return true;
    }
};

template <class V>
WORD V finite_or(V value, V other) {
    return value - value == 0 ? value : other;
}

// (members, anchor, sum of x - anchor, sum of (x - anchor)**2). The anchor starts as the first
// member. It moves to the mean after a few dozen, so that an outlier there costs little precision.
// The sum of squares is NaN if a member is not finite. Otherwise any overflow makes it infinite.
template <class T>
struct Variance : Fold<double, double, 4> {
    STEP {
        if constexpr (lanes_of<V> == 1) {
            // One rarely taken branch handles NaN, infinities, the first member and the 64th.
            bool is_special = !__builtin_isfinite(x) || __builtin_fabs(state[0] - 32) == 32;
            if (__builtin_expect(is_special, 0)) {
                if (!is_kept(x, dials)) {
                    return;
                }
                move_anchor(state, finite_or(state[1] + state[2] / state[0], x));
                state[3] += x - x;
            }
            accumulate(state, 1., x - state[1]);
        } else {
            auto kept = is_kept(x, dials);
            if (!dials.is_anchored) {
                state[1] = (kept & (state[0] == 0)) ? x : state[1];
            }
            V distance = multiply_add(x, V{}, x - state[1]);  // NaN for an infinite x
            accumulate(state, kept ? splat<V>(1) : V{}, kept ? distance : V{});
        }
    }
    MERGE {
        V members = state[0] + other[0];
        V base = state[0] == 0 ? other[1] : state[1];
        V excess = state[2] + other[2] + (other[0] == 0 ? V{} : other[0] * (other[1] - base));
        V mean = finite_or(base + excess / members, base);
        V moved[] = {other[0], other[1], other[2], other[3]};
        move_anchor(moved, mean);
        move_anchor(state, mean);
        state[0] = members;
        state[2] += moved[2];
        state[3] += moved[3];
    }
    OUTCOME {
        V offset = total[2] / total[0];
        V mean = total[0] == 0 ? V{} : total[1] + offset;
        if (recipe.finish == MEAN) {
            return {mean, total[0], total[0]};
        }
        V deviations = total[3] - finite_or(total[2] * offset, V{});
        V value = (deviations < 0 ? V{} : deviations) / (total[0] - recipe.ddof);
        if (recipe.finish == ROOT) {
            value = square_root(value);
        }
        return {value, mean, total[0] > recipe.ddof ? total[0] : V{}};
    }
    FINISH { return write_outcome(outcome(total, recipe), recipe, out, side); }

    // It needs no branch for the first member, whose anchor is still 0.
    static constexpr bool has_quick_step = true;
    static WORD bool try_quick_step(char* cell, double x, int64_t, bool, const Dials<double>&) {
        const bool moves_anchor = load<int64_t>(cell) == bit_cast<int64_t>(64.);
        if (__builtin_expect(moves_anchor || !__builtin_isfinite(x), 0)) {
            return false;
        }
        Pair head = load<Pair>(cell);
        head += splat<Pair>(head[0]) == 0 ? Pair{1, x} : Pair{1, 0};
        const double distance = x - head[1];
        store(cell, head);
        store(cell + 16, load<Pair>(cell + 16) + Pair{distance, distance * distance});
        return true;
    }

    template <class V>
    static WORD void move_anchor(V* state, V anchor) {
        V gap = state[0] == 0 ? V{} : state[1] - anchor;
        state[3] += finite_or(gap * (2 * state[2] + state[0] * gap), splat<V>(__builtin_inf()));
        state[2] += state[0] * gap;
        state[1] = anchor;
    }

    template <class V>
    static WORD void accumulate(V* state, V members, V distance) {
        state[0] += members;
        state[2] += distance;
        state[3] += distance * distance;
    }
};

// (largest, rest). The rest is the sum of exp(x - largest) less the largest member's own 1, which
// would round small terms away; so it is -1 for no members. It is kept times 2**SHIFT, which brings
// terms that would be subnormal into range. Only the lower side is scaled, so a step has one exp.
template <class T>
struct LogSumExp : Fold<Working<T>, double, 2> {
    static constexpr int SHIFT = 40;
    static constexpr double ONE = int64_t(1) << SHIFT;

    START {
        state[0] = splat<V>(lowest<Element<V>>());
        state[1] = splat<V>(-ONE);
    }
    STEP {
        auto kept = is_kept(x, dials);
        V member[] = {kept ? x : state[0], kept ? V{} : splat<V>(-ONE)};
        merge(state, member);
    }
    MERGE {
        auto rises = other[0] > state[0];
        V drop = rises ? state[0] - other[0] : other[0] - state[0];
        V scale = exp_of_negative<SHIFT>(other[0] == state[0] ? V{} : drop);
        V lower_sum = multiply_add(rises ? state[1] : other[1], splat<V>(1 / ONE), splat<V>(1));
        state[1] = multiply_add(lower_sum, scale, rises ? other[1] : state[1]);
        state[0] = larger(other[0], state[0]);
    }

    // A batch of rows is read twice, for the peak and then for the terms, so that the exponentials
    // can overlap: see `sum_terms`.
    static constexpr bool has_two_passes = true;

    // The exponent of a member's term. One that equals the peak has no term, and joins the `ties`.
    template <class V>
    static WORD V exponent_of(V peak, V x, Bits<V> is_present, V& ties, const Dials<V>& dials) {
        auto is_tie = x == peak;
        ties += (is_present & is_tie) ? splat<V>(1) : V{};
        auto has_term = is_present & ~is_tie & is_kept(x, dials);
        return has_term ? x - peak : splat<V>(lowest<Element<V>>());
    }

    template <class V>
    static WORD V rest_of(V ties, V terms) {
        return multiply_add(ties - 1, splat<V>(ONE), terms);
    }

    OUTCOME {
        V rest = total[1] / ONE;
        V value = total[0];
        if (recipe.finish != PEAK) {
            value += build<V>([&](int k) { return __builtin_log1p(lane(rest, k)); });
        }
        return {value, 1 + rest, 1 + rest};
    }
    FINISH { return write_outcome(outcome(total, recipe), recipe, out, side); }
};

#undef STEP
#undef START
#undef MERGE
#undef OUTCOME
#undef FINISH

}  // namespace fastseg
