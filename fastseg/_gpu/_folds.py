"""How members combine. Each source defines a `Fold`, which the reducing kernels use:

    Value, decode     an element, ready for arithmetic
    State, start      a partial result, and the state of no members
    add               fold a batch of members, in order of position, into a state
    merge             join two states, whose members may interleave
    finish            turn the state of a run of some length, not 0, into an `Outcome`

With the switch `TALLIES`, a state counts its own members and `finish` ignores the length.
`_job` lists the other switches.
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
from ._common import Kind, common_for, kind_of
from ._job import JOB
from ._launch import declare
from ._summary_folds import EXTREME, FLOAT_KEYS, INTEGER_KEYS, LOGSUMEXP, TRUTH, VARIANCE

_MEMBER = r"""
template <class Value>
struct MemberOf {
    Value value;
    Work weight;
    Index position;
    bool present;
};

struct OfFloats {
    using Value = Work;
    static DEVICE Value decode(u64 bits) { return decode_float<Work>(bits, DATA_TYPE); }
};

struct OfIntegers {
    using Value = u64;
    static DEVICE Value decode(u64 bits) { return decode_integer(bits, DATA_TYPE); }
};
"""

_USE_FOLD = r"""
using State = Fold::State;
using Member = MemberOf<Fold::Value>;
static_assert(sizeof(State) == STATE_BYTES, "scratch memory is sized by STATE_BYTES");

DEVICE Work load_weight(Column<const char> weights, Index position) {
    return WEIGHTED ? *reinterpret_cast<const Work*>(weights.at(position)) : 1;
}

DEVICE void set_value(Member& member, Raw raw, bool present) {
    member.value = Fold::decode(raw);
    member.present = present && !(SKIPNA && is_nan(member.value));
}
"""


class FoldSource(NamedTuple):
    """A fold's source and the size of its state.

    A costly one loads fewer rows at a time, and a light one is given fewer registers.
    """

    text: str
    state_bytes: int
    is_costly: bool = False
    is_light: bool = False


FOLDS = {
    "float sum": FoldSource(FLOAT_SUM, 16, is_light=True),
    "integer sum": FoldSource(INTEGER_SUM, 24),
    "float product": FoldSource(FLOAT_FACTORS + PRODUCT, 16),
    "integer product": FoldSource(INTEGER_FACTORS + PRODUCT, 16),
    "complex product": FoldSource(COMPLEX_FACTORS + PRODUCT, 24),
    "float extreme": FoldSource(FLOAT_KEYS + EXTREME, 16, is_light=True),
    "integer extreme": FoldSource(INTEGER_KEYS + EXTREME, 16, is_light=True),
    "float variance": FoldSource(VARIANCE, 32, is_costly=True),
    "float logsumexp": FoldSource(LOGSUMEXP, 16, is_costly=True),
    "float squares": FoldSource(SUM_OF_SQUARES, 8),
    "truth": FoldSource(TRUTH, 4),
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
    return common_for(size) + state + JOB + _MEMBER + fold.text + _USE_FOLD
