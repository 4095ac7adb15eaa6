"""The folds for sums and products; `_folds` says what a fold provides."""

FLOAT_SUM = r"""
// Each batch is summed in the working type and added to a float64 total, so the error does not grow
// with a segment's length. The batch is summed in float64 too if the result is float64, if there
// are weights (whose products need the range), or if its sum overflows the working type.
struct Fold : OfFloats {
    struct State {
        double total;
        double divisor;
    };

    static DEVICE State start() { return {}; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N], const Job& job) {
        const Work narrow = sum_in<Work>(members);
        const bool needs_double = job.out.size == 8 || job.weights.base || !isfinite(narrow);
        state.total += needs_double ? sum_in<double>(members) : narrow;
        if (!job.weights.base || !divides(job)) {
            int count = 0;
            UNROLL for (const auto& member : members) count += member.present;
            state.divisor += count;
            return;
        }
        UNROLL for (const auto& member : members) {
            const double weight = member.present ? member.weight : 0;
            state.divisor += job.finish == SQRT_N ? weight * weight : weight;
        }
    }

    static DEVICE State merge(State a, State b, const Job&) {
        return {a.total + b.total, a.divisor + b.divisor};
    }

    static DEVICE Outcome finish(State state, i64, const Job& job) {
        if (job.finish == COUNT) return {false, u64(state.divisor), 0, state.divisor};
        if (job.finish == SQRT_N) state.divisor = sqrt(state.divisor);
        if (divides(job)) state.total /= state.divisor;
        return {state.divisor == 0, job.encode(state.total), 0, state.divisor};
    }

    template <class Real, int N>
    static DEVICE Real sum_in(const MemberOf<Value> (&members)[N]) {
        Real total = 0;
        UNROLL for (const auto& member : members) {
            if (member.present) total = fma(Real(member.value), Real(member.weight), total);
        }
        return total;
    }

    static DEVICE bool divides(const Job& job) {
        return job.finish == MEAN || job.finish == SQRT_N;
    }
};
"""

SUM_OF_SQUARES = r"""
// In float64, where the square of a narrower float can neither overflow nor underflow.
struct Fold : OfFloats {
    using State = double;

    static DEVICE State start() { return 0; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N], const Job&) {
        UNROLL for (const auto& member : members) {
            if (member.present) state = fma(double(member.value), double(member.value), state);
        }
    }

    static DEVICE State merge(State a, State b, const Job&) { return a + b; }

    static DEVICE Outcome finish(State state, i64 count, const Job& job) {
        return {count == 0, job.encode(job.finish == ROOT ? sqrt(state) : state)};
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

// The total has 128 bits, so that a mean is exact.
struct Fold : OfIntegers {
    struct State {
        u64 low;
        i64 high;
    };

    static DEVICE State start() { return {}; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N], const Job& job) {
        u64 total = 0;
        UNROLL for (const auto& member : members) {
            const u64 value = member.present ? member.value : 0;
            if (SIZE < 8) total += value;
            else state = merge(state, widen(value, job), job);
        }
        if (SIZE < 8) state = merge(state, widen(total, job), job);
    }

    static DEVICE State widen(u64 value, const Job& job) {
        return {value, job.data.kind == SIGNED ? i64(value) >> 63 : 0};
    }

    static DEVICE State merge(State a, State b, const Job&) {
        const u64 low = a.low + b.low;
        return {low, a.high + b.high + (low < a.low)};
    }

    static DEVICE Outcome finish(State state, i64 count, const Job& job) {
        if (job.finish == TOTAL) return {false, state.low};
        if (job.finish == COUNT) return {false, u64(count)};
        const bool is_negative = state.high < 0;
        if (is_negative) state = merge({~state.low, ~state.high}, {1, 0}, job);
        if (job.out.kind != FLOAT) {
            const u64 mean = divide_wide(state.high, state.low, count);
            return {false, is_negative ? 0 - mean : mean};
        }
        const double total = state.high * 0x1p64 + state.low;
        const double divisor = job.finish == SQRT_N ? sqrt(double(count)) : count;
        return {false, job.encode((is_negative ? -total : total) / divisor)};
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
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N], const Job& job) {
        UNROLL for (const auto& member : members) {
            if (member.present) state = merge(state, {member.value, true}, job);
        }
    }

    static DEVICE State merge(State a, State b, const Job&) {
        return {a.product * b.product, a.has_members | b.has_members};
    }

    static DEVICE Outcome finish(State state, i64, const Job& job) {
        Outcome outcome = {!state.has_members};
        encode(state.product, outcome, job);
        return outcome;
    }
};
"""

FLOAT_FACTORS = r"""
struct Factors : OfFloats {
    using Product = double;
    static DEVICE void encode(Product product, Outcome& outcome, const Job& job) {
        outcome.bits = job.encode(product);
    }
};
"""

INTEGER_FACTORS = r"""
struct Factors : OfIntegers {
    using Product = u64;
    static DEVICE void encode(Product product, Outcome& outcome, const Job&) {
        outcome.bits = product;
    }
};
"""

COMPLEX_FACTORS = r"""
struct Factors {
    using Value = Complex;
    using Product = Complex;

    static DEVICE Value decode(u64 bits, int, int) {
        return {__uint_as_float(u32(bits)), __uint_as_float(u32(bits >> 32))};
    }

    static DEVICE Value decode(u128 bits, int, int) {
        return {__longlong_as_double(bits.low), __longlong_as_double(bits.high)};
    }

    static DEVICE void encode(Product product, Outcome& outcome, const Job& job) {
        const int part = job.out.size == 8 ? 4 : 8;
        outcome.bits = encode_float(product.real, part, FLOAT);
        outcome.high_bits = encode_float(product.imaginary, part, FLOAT);
        if (part == 4) outcome.bits |= outcome.high_bits << 32;
    }
};
"""
