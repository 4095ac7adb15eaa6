"""How members combine. Each source defines a `Fold`, which the reducing kernels use:

    Value, decode     an element, ready for arithmetic
    State, start      a partial result, and the state of no members
    add               fold a batch of members into a state
    merge             join two states, whose members may interleave
    finish            turn the state of `count` members into an `Outcome`

One fold serves both signed and unsigned integers, both float16 and bfloat16, and both minimum and
maximum.
"""

from __future__ import annotations

from typing import NamedTuple

from fastseg._backend.primitives import DType, Fold

from ._arithmetic_folds import (
    COMPLEX_FACTORS,
    FLOAT_FACTORS,
    FLOAT_SUM,
    INTEGER_FACTORS,
    INTEGER_SUM,
    PRODUCT,
    SUM_OF_SQUARES,
)
from ._common import FLOAT_SIZES, INTEGER_SIZES, Kind, common_for, kind_of
from ._job import JOB
from ._launch import declare
from ._summary_folds import EXTREME, FLOAT_KEYS, INTEGER_KEYS, LOGSUMEXP, TRUTH, VARIANCE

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

_MAKE_MEMBER = r"""
using State = Fold::State;
using Member = MemberOf<Fold::Value>;
static_assert(sizeof(State) == STATE_BYTES, "scratch memory is sized by STATE_BYTES");

DEVICE void set_value(Member& member, Fold::Value value, bool present, const Job& job) {
    member.value = value;
    member.present = present && !(job.skipna && is_nan(value));
}
"""


class FoldSource(NamedTuple):
    """A fold's source, the element sizes that it takes, and the size of its state."""

    text: str
    sizes: tuple[int, ...]
    state_bytes: int


FOLDS = {
    "float sum": FoldSource(FLOAT_SUM, FLOAT_SIZES, 16),
    "integer sum": FoldSource(INTEGER_SUM, INTEGER_SIZES, 16),
    "float product": FoldSource(FLOAT_FACTORS + PRODUCT, FLOAT_SIZES, 16),
    "integer product": FoldSource(INTEGER_FACTORS + PRODUCT, INTEGER_SIZES, 16),
    "complex product": FoldSource(COMPLEX_FACTORS + PRODUCT, (8, 16), 24),
    "float extreme": FoldSource(FLOAT_KEYS + EXTREME, FLOAT_SIZES, 16),
    "integer extreme": FoldSource(INTEGER_KEYS + EXTREME, INTEGER_SIZES, 16),
    "float variance": FoldSource(VARIANCE, FLOAT_SIZES, 32),
    "float logsumexp": FoldSource(LOGSUMEXP, FLOAT_SIZES, 16),
    "float squares": FoldSource(SUM_OF_SQUARES, FLOAT_SIZES, 8),
    "truth": FoldSource(TRUTH, (*INTEGER_SIZES, 16), 4),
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
    Fold.SQUARES: "squares",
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
    return common_for(size) + state + JOB + _MEMBER + fold.text + _MAKE_MEMBER
