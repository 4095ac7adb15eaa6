"""The folds for sums and products; `_folds` says what a fold provides."""

FLOAT_SUM = r"""
// Each batch is summed in the working type and added to a float64 total, so the error does not grow
// with a segment's length. The batch is summed again in float64 if it overflows the working type,
// or if products with weights may have underflowed.
struct Fold : OfFloats {
    struct alignas(16) State {
        double total;
        double divisor;  // only if TALLIES
    };

    static DEVICE State start() { return {}; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N]) {
        state.total += sum_of(members);
        if (!TALLIES) return;
        if (!WEIGHTED || !divides()) {
            int count = 0;
            UNROLL for (const auto& member : members) count += member.present;
            state.divisor += count;
            return;
        }
        UNROLL for (const auto& member : members) {
            const double weight = member.present ? member.weight : 0;
            state.divisor += FINISH == SQRT_N ? weight * weight : weight;
        }
    }

    static DEVICE State merge(State a, State b) {
        return {a.total + b.total, TALLIES ? a.divisor + b.divisor : 0};
    }

    static DEVICE Outcome finish(State state, Index count, const Job&) {
        double divisor = TALLIES ? state.divisor : count;
        if (FINISH == COUNT) return {false, u64(divisor), 0, divisor};
        if (FINISH == SQRT_N) divisor = sqrt(divisor);
        const double value = divides() ? state.total / divisor : state.total;
        return {TALLIES && divisor == 0, encode_out(value), 0, divisor};
    }

    template <int N>
    static DEVICE double sum_of(const MemberOf<Value> (&members)[N]) {
        if (N == 1 || SIZE == 8 || size_of(OUT_TYPE) == 8) return sum_in<double>(members);
        const Work narrow = sum_in<Work>(members);
        if (isfinite(narrow) && (!WEIGHTED || fabs(narrow) > 0x1p-90f)) return narrow;
        return sum_in<double>(members);
    }

    template <class Real, int N>
    static DEVICE Real sum_in(const MemberOf<Value> (&members)[N]) {
        Real total = 0;
        UNROLL for (const auto& member : members) {
            if (!member.present) continue;
            if (WEIGHTED) total = fma(Real(member.value), Real(member.weight), total);
            else total += member.value;
        }
        return total;
    }

    static DEVICE bool divides() { return FINISH == MEAN || FINISH == SQRT_N; }
};
"""

SUM_OF_SQUARES = r"""
// In float64, where the square of a narrower float can neither overflow nor underflow.
struct Fold : OfFloats {
    using State = double;

    static DEVICE State start() { return 0; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N]) {
        UNROLL for (const auto& member : members) {
            if (member.present) state = fma(double(member.value), double(member.value), state);
        }
    }

    static DEVICE State merge(State a, State b) { return a + b; }

    static DEVICE Outcome finish(State state, Index, const Job& job) {
        return {false, encode_out(FINISH == ROOT ? sqrt(state) : state)};
    }
};
"""

INTEGER_SUM = r"""
// Long division of a 128-bit number whose quotient fits in 64 bits, by a divisor below 2**63.
__device__ __noinline__ u64 divide_wide(u64 high, u64 low, u64 divisor) {
    if (high == 0) return low / divisor;
    NO_UNROLL for (int bit = 0; bit < 64; ++bit) {
        high = high << 1 | low >> 63;
        low <<= 1;
        if (high >= divisor) {
            high -= divisor;
            low |= 1;
        }
    }
    return low;
}

// For a mean the total has 128 bits, so that it is exact.
struct Fold : OfIntegers {
    struct State {
        u64 low;
        i64 high;
        i64 count;  // only if TALLIES
    };

    static DEVICE State start() { return {}; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N]) {
        u64 total = 0;
        int count = 0;
        UNROLL for (const auto& member : members) {
            const u64 value = member.present ? member.value : 0;
            count += member.present;
            if (SIZE < 8) total += value;
            else state = merge(state, widen(value, 0));
        }
        state = merge(state, widen(total, count));
    }

    static DEVICE State widen(u64 value, int count) {
        return {value, kind_of(DATA_TYPE) == SIGNED ? i64(value) >> 63 : 0, count};
    }

    static DEVICE State merge(State a, State b) {
        const u64 low = a.low + b.low;
        const i64 high = FINISH == TOTAL ? 0 : a.high + b.high + (low < a.low);
        return {low, high, TALLIES ? a.count + b.count : 0};
    }

    static DEVICE Outcome finish(State state, Index length, const Job&) {
        const i64 count = TALLIES ? state.count : length;
        if (count == 0) return {true};
        if (FINISH == TOTAL) return {false, state.low};
        if (FINISH == COUNT) return {false, u64(count)};
        const bool is_negative = state.high < 0;
        if (is_negative) state = merge({~state.low, ~state.high}, {1, 0});
        if (kind_of(OUT_TYPE) != FLOAT) {
            const u64 mean = divide_wide(state.high, state.low, count);
            return {false, is_negative ? 0 - mean : mean};
        }
        const double total = state.high * 0x1p64 + state.low;
        const double divisor = FINISH == SQRT_N ? sqrt(double(count)) : count;
        return {false, encode_out((is_negative ? -total : total) / divisor)};
    }
};
"""

PRODUCT = r"""
struct Fold : Factors {
    struct State {
        Product product;
        u64 has_members;
    };

    static DEVICE State start() { return {Product{1}, false}; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N]) {
        UNROLL for (const auto& member : members) {
            if (member.present) state = merge(state, {member.value, true});
        }
    }

    static DEVICE State merge(State a, State b) {
        return {a.product * b.product, a.has_members | b.has_members};
    }

    static DEVICE Outcome finish(State state, Index, const Job& job) {
        Outcome outcome = {!state.has_members};
        encode(state.product, outcome);
        return outcome;
    }
};
"""

FLOAT_FACTORS = r"""
struct Factors : OfFloats {
    using Product = double;
    static DEVICE void encode(Product product, Outcome& outcome) {
        outcome.bits = encode_out(product);
    }
};
"""

INTEGER_FACTORS = r"""
struct Factors : OfIntegers {
    using Product = u64;
    static DEVICE void encode(Product product, Outcome& outcome) {
        outcome.bits = product;
    }
};
"""

COMPLEX_FACTORS = r"""
struct Factors {
    using Value = Complex;
    using Product = Complex;

    static DEVICE Value decode(u64 bits) {
        return {__uint_as_float(u32(bits)), __uint_as_float(u32(bits >> 32))};
    }

    static DEVICE Value decode(u128 bits) {
        return {__longlong_as_double(bits.low), __longlong_as_double(bits.high)};
    }

    static DEVICE void encode(Product product, Outcome& outcome) {
        outcome.bits = encode_float(product.real, part_type(OUT_TYPE));
        outcome.high_bits = encode_float(product.imaginary, part_type(OUT_TYPE));
        if (size_of(OUT_TYPE) == 8) outcome.bits |= outcome.high_bits << 32;
    }
};
"""
