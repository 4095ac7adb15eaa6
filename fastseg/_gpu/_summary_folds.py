"""The folds for extremes, truth, variance and logsumexp; `_folds` says what a fold provides."""

EXTREME = r"""
// Finds the greatest key. `Keys::flip` converts between values and keys, and reverses the order for
// a minimum. With TALLIES, `tally` is 0 if there are no members. Otherwise it counts the ties or,
// for argmin and argmax, is I64_MAX minus the first position, so that the earlier member wins.
struct Fold : Keys {
    struct alignas(16) State {
        Value best;
        i64 tally;
    };

    static DEVICE State start() { return {lowest(), 0}; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N]) {
        Value best = TALLIES ? lowest() : state.best;
        UNROLL for (const auto& member : members) {
            const Value key = flip(member.value, wants_least());
            if (member.present && beats(key, best)) best = key;
        }
        if (TALLIES) state = merge(state, {best, tally_of(members, best)});
        else state = {best, 0};
    }

    template <int N>
    static DEVICE i64 tally_of(const MemberOf<Value> (&members)[N], Value best) {
        int ties = 0;
        Index first = 0;
        UNROLL for (int i = N - 1; i >= 0; --i) {
            if (!members[i].present || beats(best, flip(members[i].value, wants_least()))) continue;
            ++ties;
            first = members[i].position;
        }
        return wants_position() && ties ? I64_MAX - first : ties;
    }

    static DEVICE State merge(State a, State b) {
        if (!TALLIES) return {beats(b.best, a.best) ? b.best : a.best, 0};
        if (beats(a.best, b.best)) return a;
        if (beats(b.best, a.best)) return b;
        return {a.best, wants_position() ? greater(a.tally, b.tally) : a.tally + b.tally};
    }

    static DEVICE Outcome finish(State state, Index, const Job&) {
        const bool is_empty = TALLIES && state.tally == 0;
        if (wants_position()) return {is_empty, u64(I64_MAX - state.tally)};
        return {is_empty, encode(flip(state.best, wants_least())), 0, double(state.tally)};
    }

    // A NaN beats any number, and ties with another NaN.
    static DEVICE bool beats(Value a, Value b) { return !(a <= b) && !is_nan(b); }

    static DEVICE bool wants_least() { return FOLD == MIN || FOLD == ARGMIN; }
    static DEVICE bool wants_position() { return FOLD == ARGMIN || FOLD == ARGMAX; }
};
"""

FLOAT_KEYS = r"""
struct Keys : OfFloats {
    static DEVICE Value lowest() { return -infinity(); }
    static DEVICE u64 encode(Value value) { return encode_out(value); }
    static DEVICE Value flip(Value value, bool reverse) { return reverse ? -value : value; }
};
"""

INTEGER_KEYS = r"""
struct Keys {
    using Value = PackWord;
    static constexpr Value SIGN = Value(1) << (8 * sizeof(Value) - 1);

    static DEVICE Value decode(u64 bits) { return Value(decode_integer(bits, DATA_TYPE)); }
    static DEVICE Value lowest() { return 0; }
    static DEVICE u64 encode(Value value) { return value; }
    static DEVICE Value flip(Value value, bool reverse) {
        return value ^ (kind_of(DATA_TYPE) == SIGNED ? SIGN : 0) ^ (reverse ? ~Value(0) : 0);
    }
};
"""

TRUTH = r"""
// ANY looks for a true member, and ALL for a false one.
struct Fold {
    using Value = bool;
    using State = u32;

    // A float is false when nothing is set but its sign.
    static DEVICE Value decode(u64 bits) {
        const int kind = kind_of(DATA_TYPE);
        const bool has_sign = kind != SIGNED && kind != UNSIGNED;
        const u64 signs = u64(has_sign) << (8 * SIZE - 1) % 64 | u64(kind == COMPLEX) << 31;
        return bits & ~signs;
    }

    static DEVICE Value decode(u128 bits) { return (bits.low | bits.high) & ~TOP_BIT; }

    static DEVICE State start() { return false; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N]) {
        UNROLL for (const auto& member : members) {
            state |= member.present && member.value == (FOLD == ANY);
        }
    }

    static DEVICE State merge(State a, State b) { return a | b; }

    static DEVICE Outcome finish(State found, Index, const Job&) {
        return {false, found == (FOLD == ANY)};
    }
};
"""

VARIANCE = r"""
// Deviations are measured from a pivot near the mean, to limit cancellation. The pivot is the first
// member until a merge moves it to the mean. `squares` is NaN if a member is not finite, and
// infinite if finite members overflow it.
struct Fold : OfFloats {
    struct alignas(16) State {
        double pivot;
        double count;
        double total;
        double squares;
    };

    static DEVICE State start() { return {}; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N]) {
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

    static DEVICE State merge(State a, State b) {
        if (a.count == 0) return b;
        if (b.count == 0) return a;
        const double count = a.count + b.count;
        const double offset = (a.total + about(b, a.pivot).total) / count;
        const double mean = finite_or(a.pivot + offset, a.pivot);
        a = about(a, mean);
        b = about(b, mean);
        return {mean, count, a.total + b.total, a.squares + b.squares};
    }

    static DEVICE Outcome finish(State state, Index, const Job& job) {
        const double offset = state.total / state.count;
        const double mean = state.count == 0 ? 0 : state.pivot + offset;
        if (FINISH == MEAN) return {state.count == 0, encode_out(mean), 0, state.count};
        double squares = state.squares - finite_or(state.total * offset, 0);
        if (squares < 0) squares = 0;
        double value = squares / (state.count - job.ddof);
        if (FINISH == ROOT) value = sqrt(value);
        return {state.count == 0 || state.count <= job.ddof, encode_out(value), 0, mean};
    }
};
"""

LOGSUMEXP = r"""
__device__ __noinline__ double log_of_one_plus(double value) { return log1p(value); }

// `rest` is the sum of exp(x - peak), minus the 1 that the peak itself contributes. Including that
// 1 would round small terms away.
struct Fold : OfFloats {
    struct alignas(16) State {
        Work peak;
        double rest;
    };

    static DEVICE State start() { return {-infinity(), -1}; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N]) {
        Work peak = state.peak;
        UNROLL for (const auto& member : members) {
            if (member.present && is_higher(member.value, peak)) peak = member.value;
        }
        int ties = 0;
        Work below = 0;
        UNROLL for (const auto& member : members) {
            if (!member.present) continue;
            if (member.value == peak) ++ties;
            else below += exponential(member.value - peak);
        }
        double rest = state.rest + ties;
        if (peak != state.peak && state.rest != -1) rest = ties - 1 + sum_under(state, peak);
        state = {peak, rest + below};
    }

    static DEVICE State merge(State a, State b) {
        const bool rises = is_higher(b.peak, a.peak);
        const State higher = rises ? b : a;
        return {higher.peak, higher.rest + sum_under(rises ? a : b, higher.peak)};
    }

    static DEVICE Outcome finish(State state, Index, const Job& job) {
        double value = state.peak;
        if (FINISH != PEAK) value += log_of_one_plus(state.rest);
        return {state.rest == -1, encode_out(value), 0, 1 + state.rest};
    }

    static DEVICE bool is_higher(Work a, Work b) { return a > b || is_nan(a); }

    // The state's sum of exp(x - peak), for a peak at least as high as its own.
    static DEVICE double sum_under(State state, Work peak) {
        return (1 + state.rest) * (state.peak == peak ? 1 : decay(state.peak - peak));
    }
};
"""
