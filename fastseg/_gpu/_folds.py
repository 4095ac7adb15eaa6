"""How members combine. Each source defines a `Fold`, on which the reducing kernels are written:

    Value, decode     an element, ready for arithmetic
    State, start      a partial result, and that of no members
    add               fold a few members into a state
    merge             join two states, whose members may interleave
    finish            turn the state of `count` members into an `Outcome`

Signed and unsigned integers share a fold, as do the two halves, and minimum and maximum.
"""

from __future__ import annotations

from typing import NamedTuple

from ._common import FLOAT_SIZES, INTEGER_SIZES, Kind, common_for, kind_of
from ._launch import declare
from ._task import TASK
from .._primitives import DType, Fold

_MEMBER = r"""
template <class Value>
struct MemberOf {
    Value value;
    Work weight;
    i64 position;
    bool present;
};

struct OfFloats {
    using Value = Work;
    static DEVICE Value decode(u64 bits, int size, int kind) {
        return decode_float<Work>(bits, size, kind);
    }
};

struct OfIntegers {
    using Value = u64;
    static DEVICE Value decode(u64 bits, int size, int kind) {
        return decode_integer(bits, size, kind);
    }
};
"""

_FLOAT_SUM = r"""
// Only the few members of one `add` are summed in the working type, so the error does not grow
// with a segment's length.
struct Fold : OfFloats {
    struct State {
        double total;
        double divisor;
    };

    static DEVICE State start() { return {}; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N], const Task& task) {
        Work total = 0;
        int count = 0;
        UNROLL for (const auto& member : members) {
            if (member.present) total = fma(member.value, member.weight, total);
            count += member.present;
        }
        state.total += total;
        if (!task.weights.base || !divides(task)) {
            state.divisor += count;
            return;
        }
        UNROLL for (const auto& member : members) {
            const double weight = member.present ? member.weight : 0;
            state.divisor += task.finish == SQRT_N ? weight * weight : weight;
        }
    }

    static DEVICE State merge(State a, State b, const Task&) {
        return {a.total + b.total, a.divisor + b.divisor};
    }

    static DEVICE Outcome finish(State state, i64, const Task& task) {
        if (task.finish == COUNT) return {false, u64(state.divisor), 0, state.divisor};
        if (task.finish == SQRT_N) state.divisor = sqrt(state.divisor);
        if (divides(task)) state.total /= state.divisor;
        return {state.divisor == 0, task.encode(state.total), 0, state.divisor};
    }

    static DEVICE bool divides(const Task& task) {
        return task.finish == MEAN || task.finish == SQRT_N;
    }
};
"""

_INTEGER_SUM = r"""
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
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N], const Task& task) {
        u64 total = 0;
        UNROLL for (const auto& member : members) {
            const u64 value = member.present ? member.value : 0;
            if (SIZE < 8) total += value;
            else state = merge(state, widen(value, task), task);
        }
        if (SIZE < 8) state = merge(state, widen(total, task), task);
    }

    static DEVICE State widen(u64 value, const Task& task) {
        return {value, task.data.kind == SIGNED ? i64(value) >> 63 : 0};
    }

    static DEVICE State merge(State a, State b, const Task&) {
        const u64 low = a.low + b.low;
        return {low, a.high + b.high + (low < a.low)};
    }

    static DEVICE Outcome finish(State state, i64 count, const Task& task) {
        if (task.finish == TOTAL) return {false, state.low};
        if (task.finish == COUNT) return {false, u64(count)};
        const bool is_negative = state.high < 0;
        if (is_negative) state = merge({~state.low, ~state.high}, {1, 0}, task);
        if (task.out.kind != FLOAT) {
            const u64 mean = divide_wide(state.high, state.low, count);
            return {false, is_negative ? 0 - mean : mean};
        }
        const double total = state.high * 0x1p64 + state.low;
        const double divisor = task.finish == SQRT_N ? sqrt(double(count)) : count;
        return {false, task.encode((is_negative ? -total : total) / divisor)};
    }
};
"""

_PRODUCT = r"""
struct Fold : Factors {
    struct State {
        Product product;
        u64 has_members;
    };

    static DEVICE State start() { return {Product{1}, false}; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N], const Task& task) {
        UNROLL for (const auto& member : members) {
            if (member.present) state = merge(state, {member.value, true}, task);
        }
    }

    static DEVICE State merge(State a, State b, const Task&) {
        return {a.product * b.product, a.has_members | b.has_members};
    }

    static DEVICE Outcome finish(State state, i64, const Task& task) {
        Outcome outcome = {!state.has_members};
        encode(state.product, outcome, task);
        return outcome;
    }
};
"""

_FLOAT_FACTORS = r"""
struct Factors : OfFloats {
    using Product = double;
    static DEVICE void encode(Product product, Outcome& outcome, const Task& task) {
        outcome.bits = task.encode(product);
    }
};
"""

_INTEGER_FACTORS = r"""
struct Factors : OfIntegers {
    using Product = u64;
    static DEVICE void encode(Product product, Outcome& outcome, const Task&) {
        outcome.bits = product;
    }
};
"""

_COMPLEX_FACTORS = r"""
struct Factors {
    using Value = Complex;
    using Product = Complex;

    static DEVICE Value decode(u64 bits, int, int) {
        return {__uint_as_float(u32(bits)), __uint_as_float(u32(bits >> 32))};
    }

    static DEVICE Value decode(u128 bits, int, int) {
        return {__longlong_as_double(bits.low), __longlong_as_double(bits.high)};
    }

    static DEVICE void encode(Product product, Outcome& outcome, const Task& task) {
        const int part = task.out.size == 8 ? 4 : 8;
        outcome.bits = encode_float(product.real, part, FLOAT);
        outcome.high_bits = encode_float(product.imaginary, part, FLOAT);
        if (part == 4) outcome.bits |= outcome.high_bits << 32;
    }
};
"""

_EXTREME = r"""
// Finds the greatest key. `Keys::flip` takes a value to its key and back, and reverses the order
// for a minimum. The tally is 0 with no members. Otherwise it counts the ties or, for a position,
// is I64_MAX less the first one.
struct Fold : Keys {
    struct State {
        Value best;
        i64 tally;
    };

    static DEVICE State start() { return {lowest(), 0}; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N], const Task& task) {
        UNROLL for (const auto& member : members) {
            const i64 tally = wants_position(task) ? I64_MAX - member.position : 1;
            const State single = {flip(member.value, wants_least(task), task), tally};
            if (member.present) state = merge(state, single, task);
        }
    }

    static DEVICE State merge(State a, State b, const Task& task) {
        if (beats(a.best, b.best)) return a;
        if (beats(b.best, a.best)) return b;
        return {a.best, wants_position(task) ? greater(a.tally, b.tally) : a.tally + b.tally};
    }

    static DEVICE Outcome finish(State state, i64, const Task& task) {
        if (wants_position(task)) return {state.tally == 0, u64(I64_MAX - state.tally)};
        const u64 bits = encode(flip(state.best, wants_least(task), task), task);
        return {state.tally == 0, bits, 0, double(state.tally)};
    }

    // A NaN beats any number, and ties with another NaN.
    static DEVICE bool beats(Value a, Value b) { return !(a <= b) && !is_nan(b); }

    static DEVICE bool wants_least(const Task& task) {
        return task.fold == MIN || task.fold == ARGMIN;
    }

    static DEVICE bool wants_position(const Task& task) {
        return task.fold == ARGMIN || task.fold == ARGMAX;
    }
};
"""

_FLOAT_KEYS = r"""
struct Keys : OfFloats {
    static DEVICE Value lowest() { return -infinity(); }
    static DEVICE u64 encode(Value value, const Task& task) { return task.encode(value); }
    static DEVICE Value flip(Value value, bool reverse, const Task&) {
        return reverse ? -value : value;
    }
};
"""

_INTEGER_KEYS = r"""
struct Keys : OfIntegers {
    static DEVICE Value lowest() { return 0; }
    static DEVICE u64 encode(Value value, const Task&) { return value; }
    static DEVICE Value flip(Value value, bool reverse, const Task& task) {
        return value ^ (task.data.kind == SIGNED ? TOP_BIT : 0) ^ (reverse ? ~0ULL : 0);
    }
};
"""

_TRUTH = r"""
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
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N], const Task& task) {
        UNROLL for (const auto& member : members) {
            state |= member.present && member.value == (task.fold == ANY);
        }
    }

    static DEVICE State merge(State a, State b, const Task&) { return a | b; }

    static DEVICE Outcome finish(State found, i64, const Task& task) {
        return {false, found == (task.fold == ANY)};
    }
};
"""

_VARIANCE = r"""
// Sums are taken about a pivot near the mean, so little cancels: at first a member, and after each
// merge the mean itself.
struct Fold : OfFloats {
    struct State {
        double pivot;
        double count;
        double total;
        double squares;
    };

    static DEVICE State start() { return {}; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N], const Task&) {
        UNROLL for (const auto& member : members) {
            if (!member.present) continue;
            if (state.count == 0) state.pivot = member.value;
            const double deviation = member.value - state.pivot;
            state.count += 1;
            state.total += deviation;
            state.squares = fma(deviation, deviation, state.squares);
        }
    }

    static DEVICE State about(State state, double pivot) {
        const double shift = state.pivot - pivot;
        const double total = state.total + state.count * shift;
        return {pivot, state.count, total, state.squares + shift * (state.total + total)};
    }

    static DEVICE State merge(State a, State b, const Task&) {
        if (a.count == 0) return b;
        if (b.count == 0) return a;
        const double count = a.count + b.count;
        const double mean = a.pivot + (a.total + about(b, a.pivot).total) / count;
        a = about(a, mean);
        b = about(b, mean);
        return {mean, count, a.total + b.total, a.squares + b.squares};
    }

    static DEVICE Outcome finish(State state, i64, const Task& task) {
        double squares = state.squares - state.total * (state.total / state.count);
        if (squares < 0) squares = 0;
        // With finite members, only squares that overflowed can have left a NaN.
        if (is_nan(squares) && isfinite(state.total)) squares = infinity();
        double value = squares / (state.count - task.ddof);
        if (task.finish == ROOT) value = sqrt(value);
        return {state.count == 0 || state.count <= task.ddof, task.encode(value)};
    }
};
"""

_LOGSUMEXP = r"""
__device__ __noinline__ double logarithm(double value) { return log(value); }

// The total is the sum of exp(x - peak), so it is at least 1 once there is a member.
struct Fold : OfFloats {
    struct State {
        Work peak;
        double total;
    };

    static DEVICE State start() { return {-infinity(), 0}; }

    template <int N>
    static DEVICE void add(State& state, const MemberOf<Value> (&members)[N], const Task&) {
        Work peak = state.peak;
        UNROLL for (const auto& member : members) {
            if (member.present) peak = higher(peak, member.value);
        }
        Work total = 0;
        UNROLL for (const auto& member : members) {
            if (member.present) total += exp(fall(member.value, peak));
        }
        state = {peak, total_under(state, peak) + total};
    }

    static DEVICE State merge(State a, State b, const Task&) {
        const Work peak = higher(a.peak, b.peak);
        return {peak, total_under(a, peak) + total_under(b, peak)};
    }

    static DEVICE Outcome finish(State state, i64, const Task& task) {
        const double value = task.finish == PEAK ? state.peak : state.peak + logarithm(state.total);
        return {state.total == 0, task.encode(value), 0, state.total};
    }

    static DEVICE Work higher(Work a, Work b) { return b > a || is_nan(b) ? b : a; }
    static DEVICE Work fall(Work value, Work peak) { return value == peak ? 0 : value - peak; }

    static DEVICE double total_under(State state, Work peak) {
        return state.peak == peak ? state.total : state.total * decay(state.peak - peak);
    }
};
"""

_MAKE_MEMBER = r"""
using State = Fold::State;
using Member = MemberOf<Fold::Value>;
static_assert(sizeof(State) == STATE_BYTES, "scratch memory is sized by STATE_BYTES");

DEVICE void set_value(Member& member, Fold::Value value, bool present, const Task& task) {
    member.value = value;
    member.present = present && !(task.skipna && is_nan(value));
}
"""


class FoldSource(NamedTuple):
    """A fold's source, the element sizes that it takes, and the size of its state."""

    text: str
    sizes: tuple[int, ...]
    state_bytes: int


FOLDS = {
    "float sum": FoldSource(_FLOAT_SUM, FLOAT_SIZES, 16),
    "integer sum": FoldSource(_INTEGER_SUM, INTEGER_SIZES, 16),
    "float product": FoldSource(_FLOAT_FACTORS + _PRODUCT, FLOAT_SIZES, 16),
    "integer product": FoldSource(_INTEGER_FACTORS + _PRODUCT, INTEGER_SIZES, 16),
    "complex product": FoldSource(_COMPLEX_FACTORS + _PRODUCT, (8, 16), 24),
    "float extreme": FoldSource(_FLOAT_KEYS + _EXTREME, FLOAT_SIZES, 16),
    "integer extreme": FoldSource(_INTEGER_KEYS + _EXTREME, INTEGER_SIZES, 16),
    "float variance": FoldSource(_VARIANCE, FLOAT_SIZES, 32),
    "float logsumexp": FoldSource(_LOGSUMEXP, FLOAT_SIZES, 16),
    "truth": FoldSource(_TRUTH, (*INTEGER_SIZES, 16), 4),
}

_OPERATIONS = {
    Fold.SUM: "sum",
    Fold.PROD: "product",
    Fold.MIN: "extreme",
    Fold.MAX: "extreme",
    Fold.ARGMIN: "extreme",
    Fold.ARGMAX: "extreme",
    Fold.VARIANCE: "variance",
    Fold.LOGSUMEXP: "logsumexp",
}
_FAMILIES = {Kind.FLOAT: "float", Kind.BFLOAT: "float", Kind.COMPLEX: "complex"}


def fold_name(fold: Fold, dtype: DType) -> str:
    """Return the key in `FOLDS` that serves a fold of a dtype."""
    if fold in (Fold.ANY, Fold.ALL):
        return "truth"
    return f"{_FAMILIES.get(kind_of(dtype), 'integer')} {_OPERATIONS[fold]}"


def fold_source(name: str, size: int) -> str:
    """Return all that a kernel needs to fold elements of `size` bytes."""
    fold = FOLDS[name]
    state = declare(STATE_BYTES=fold.state_bytes)
    return common_for(size) + state + TASK + _MEMBER + fold.text + _MAKE_MEMBER
