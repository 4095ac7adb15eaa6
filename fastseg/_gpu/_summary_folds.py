"""The folds for extremes, truth, variance and logsumexp; `_folds` says what a fold provides."""

EXTREME = r"""
// Finds the greatest key. `Keys::flip` converts between values and keys, and reverses the order for
// a minimum. `tally` is 0 if there are no members. Otherwise it counts the ties or, for argmin and
// argmax, is I64_MAX minus the first position, so that the greater tally is the earlier member.
struct Fold : Keys {
    struct State {
        Value best;
        i64 tally;
    };

    static DEVICE State start() { return {lowest(), 0}; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N], const Job& job) {
        UNROLL for (const auto& member : members) {
            const i64 tally = wants_position(job) ? I64_MAX - member.position : 1;
            const State single = {flip(member.value, wants_least(job), job), tally};
            if (member.present) state = merge(state, single, job);
        }
    }

    static DEVICE State merge(State a, State b, const Job& job) {
        if (beats(a.best, b.best)) return a;
        if (beats(b.best, a.best)) return b;
        return {a.best, wants_position(job) ? greater(a.tally, b.tally) : a.tally + b.tally};
    }

    static DEVICE Outcome finish(State state, i64, const Job& job) {
        if (wants_position(job)) return {state.tally == 0, u64(I64_MAX - state.tally)};
        const u64 bits = encode(flip(state.best, wants_least(job), job), job);
        return {state.tally == 0, bits, 0, double(state.tally)};
    }

    // A NaN beats any number, and ties with another NaN.
    static DEVICE bool beats(Value a, Value b) { return !(a <= b) && !is_nan(b); }

    static DEVICE bool wants_least(const Job& job) {
        return job.fold == MIN || job.fold == ARGMIN;
    }

    static DEVICE bool wants_position(const Job& job) {
        return job.fold == ARGMIN || job.fold == ARGMAX;
    }
};
"""

FLOAT_KEYS = r"""
struct Keys : OfFloats {
    static DEVICE Value lowest() { return -infinity(); }
    static DEVICE u64 encode(Value value, const Job& job) { return job.encode(value); }
    static DEVICE Value flip(Value value, bool reverse, const Job&) {
        return reverse ? -value : value;
    }
};
"""

INTEGER_KEYS = r"""
struct Keys : OfIntegers {
    static DEVICE Value lowest() { return 0; }
    static DEVICE u64 encode(Value value, const Job&) { return value; }
    static DEVICE Value flip(Value value, bool reverse, const Job& job) {
        return value ^ (job.data.kind == SIGNED ? TOP_BIT : 0) ^ (reverse ? ~0ULL : 0);
    }
};
"""

TRUTH = r"""
// ANY looks for a true member, and ALL for a false one.
struct Fold {
    using Value = bool;
    using State = u32;

    // A float is false when nothing is set but its sign.
    static DEVICE Value decode(u64 bits, int size, int kind) {
        const bool has_sign = kind != SIGNED && kind != UNSIGNED;
        const u64 signs = u64(has_sign) << (8 * size - 1) | u64(kind == COMPLEX) << 31;
        return bits & ~signs;
    }

    static DEVICE Value decode(u128 bits, int, int) { return (bits.low | bits.high) & ~TOP_BIT; }

    static DEVICE State start() { return false; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N], const Job& job) {
        UNROLL for (const auto& member : members) {
            state |= member.present && member.value == (job.fold == ANY);
        }
    }

    static DEVICE State merge(State a, State b, const Job&) { return a | b; }

    static DEVICE Outcome finish(State found, i64, const Job& job) {
        return {false, found == (job.fold == ANY)};
    }
};
"""

VARIANCE = r"""
// Deviations are measured from a pivot near the mean, to limit cancellation. The pivot is the first
// member until a merge moves it to the mean. `squares` is NaN if a member is not finite, and
// infinite if finite members overflow it.
struct Fold : OfFloats {
    struct State {
        double pivot;
        double count;
        double total;
        double squares;
    };

    static DEVICE State start() { return {}; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N], const Job&) {
        UNROLL for (const auto& member : members) {
            if (!member.present) continue;
            if (state.count == 0) state.pivot = member.value;
            // x - x turns an infinite member into NaN.
            const double deviation = (member.value - state.pivot) + (member.value - member.value);
            state.count += 1;
            state.total += deviation;
            state.squares = fma(deviation, deviation, state.squares);
        }
    }

    static DEVICE State about(State state, double pivot) {
        const double shift = state.pivot - pivot;
        const double total = state.total + state.count * shift;
        const double growth = finite_or(shift * (state.total + total), infinity());
        return {pivot, state.count, total, state.squares + growth};
    }

    static DEVICE double finite_or(double value, double other) {
        return isfinite(value) ? value : other;
    }

    static DEVICE State merge(State a, State b, const Job&) {
        if (a.count == 0) return b;
        if (b.count == 0) return a;
        const double count = a.count + b.count;
        const double offset = (a.total + about(b, a.pivot).total) / count;
        const double mean = finite_or(a.pivot + offset, a.pivot);
        a = about(a, mean);
        b = about(b, mean);
        return {mean, count, a.total + b.total, a.squares + b.squares};
    }

    static DEVICE Outcome finish(State state, i64, const Job& job) {
        const double offset = state.total / state.count;
        if (job.finish == MEAN) {
            return {state.count == 0, job.encode(state.pivot + offset), 0, state.count};
        }
        double squares = state.squares - finite_or(state.total * offset, 0);
        if (squares < 0) squares = 0;
        double value = squares / (state.count - job.ddof);
        if (job.finish == ROOT) value = sqrt(value);
        return {state.count == 0 || state.count <= job.ddof, job.encode(value)};
    }
};
"""

LOGSUMEXP = r"""
__device__ __noinline__ double log_of_one_plus(double value) { return log1p(value); }

// `rest` is the sum of exp(x - peak), minus the 1 that the peak itself contributes. Including that
// 1 would round small terms away.
struct Fold : OfFloats {
    struct State {
        Work peak;
        double rest;
    };

    static DEVICE State start() { return {-infinity(), -1}; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N], const Job&) {
        Work peak = state.peak;
        UNROLL for (const auto& member : members) {
            if (member.present && is_higher(member.value, peak)) peak = member.value;
        }
        int ties = 0;
        Work below = 0;
        UNROLL for (const auto& member : members) {
            if (!member.present) continue;
            if (member.value == peak) ++ties;
            else below += exp(member.value - peak);
        }
        const double rest = peak == state.peak ? state.rest + ties
                                               : ties - 1 + sum_under(state, peak);
        state = {peak, rest + below};
    }

    static DEVICE State merge(State a, State b, const Job&) {
        const bool rises = is_higher(b.peak, a.peak);
        const State higher = rises ? b : a;
        return {higher.peak, higher.rest + sum_under(rises ? a : b, higher.peak)};
    }

    static DEVICE Outcome finish(State state, i64, const Job& job) {
        double value = state.peak;
        if (job.finish != PEAK) value += log_of_one_plus(state.rest);
        return {state.rest == -1, job.encode(value), 0, 1 + state.rest};
    }

    static DEVICE bool is_higher(Work a, Work b) { return a > b || is_nan(a); }

    // The state's sum of exp(x - peak), for a peak at least as high as its own.
    static DEVICE double sum_under(State state, Work peak) {
        return (1 + state.rest) * (state.peak == peak ? 1 : decay(state.peak - peak));
    }
};
"""
