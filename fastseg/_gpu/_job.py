"""A reduction's arguments, and how a finished fold is written to the output."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastseg._backend.primitives import Array, DType, Finish, Fold, Recipe

from ._common import NO_BLOCK, Layout, address_of, layout_of, longest_step, type_code
from ._launch import Fields, bits_of, declare

JOB = (
    declare(Fold, Finish)
    + r"""
// An element of the output, encoded. Only a complex128 needs the high word.
struct Outcome {
    bool is_empty;
    u64 bits;
    u64 high_bits;
    double side;
};

template <class Real>
DEVICE u64 encode_out(Real value) {
    return encode_float(value, OUT_TYPE);
}

struct Job {
    Input data;
    Output out;
    Input weights;
    Output side;
    i64 data_rows;
    i64 segments;
    i64 inner;
    double ddof;
    u64 empty_bits;
    u64 more_empty_bits;  // for odd (imaginary) columns, or the high word of a complex128

    DEVICE u64 bits_of(const Outcome& outcome, Index column) const {
        if (!outcome.is_empty) return outcome.bits;
        return (column & 1) && size_of(OUT_TYPE) < 16 ? more_empty_bits : empty_bits;
    }

    DEVICE void write_side(Index outer, Index segment, Index column, const Outcome& outcome) const {
        if (SIDE_TYPE) store_float(side.at(outer, segment, column), SIDE_TYPE, outcome.side);
    }

    DEVICE void write(Index outer, Index segment, Index column, const Outcome& outcome) const {
        char* address = out.at(outer, segment, column);
        store_bits(address, lesser(size_of(OUT_TYPE), 8), bits_of(outcome, column));
        if (size_of(OUT_TYPE) == 16) {
            store_bits(address + 8, 8, outcome.is_empty ? more_empty_bits : outcome.high_bits);
        }
        write_side(outer, segment, column, outcome);
    }
};
"""
)


class JobKind(NamedTuple):
    """All of a reduction's arguments that its plan depends on."""

    fold: Fold
    finish: Finish
    skipna: bool
    data: Layout
    out: Layout
    side: Layout | None
    weights: Layout | None

    def longest_step(self) -> int:
        """Return the longest step of any of the blocks."""
        return longest_step(self.data, self.out, self.side, self.weights)

    def reads_positions(self) -> bool:
        """Say whether the fold needs to know which member a slot holds."""
        return self.weights is not None or self.fold in (Fold.ARGMIN, Fold.ARGMAX)

    def switches(self, knows_lengths: bool) -> dict[str, int]:
        """Return the switches of `Job` and the folds, for a kernel that knows segments' lengths."""
        needs_tally = (
            self.skipna
            or self.side is not None
            or self.fold in (Fold.ARGMIN, Fold.ARGMAX)
            or (self.weights is not None and self.finish != Finish.TOTAL)
        )
        return {
            "FOLD": self.fold,
            "FINISH": self.finish,
            "SKIPNA": self.skipna,
            "WEIGHTED": self.weights is not None,
            "TALLIES": needs_tally or not knows_lengths,
            "DATA_TYPE": type_code(self.data.dtype),
            "OUT_TYPE": type_code(self.out.dtype),
            "SIDE_TYPE": type_code(self.side.dtype if self.side else None),
        }


def describe_job(
    recipe: Recipe, data: Array, out: Array, weights: Array | None, side: Array | None
) -> tuple[JobKind, Fields]:
    """Return a reduction's kind, and its fields as a `Job`."""
    fold, finish, empty, skipna, ddof = recipe
    source, target = layout_of(data), layout_of(out)
    sides = None if side is None else layout_of(side)
    factors = None if weights is None else layout_of(weights)
    kind = (fold, finish, bool(skipna), source, target, sides, factors)
    fields = (
        *(data.data.ptr, *source.strides),
        *(out.data.ptr, *target.strides),
        *(NO_BLOCK if factors is None else (address_of(weights), *factors.steps())),
        *(NO_BLOCK if side is None else (side.data.ptr, *side.strides)),
        source.shape[1],
        *target.shape[1:],
        bits_of(ddof) if ddof else 0,
        *((0, 0) if finish is Finish.COUNT else _empty_words(empty)),
    )
    return tuple.__new__(JobKind, kind), fields


def _empty_words(empty: np.ndarray[tuple[int], DType]) -> Fields:
    stored, word = empty.tobytes(), min(empty.itemsize, 8)
    return (
        int.from_bytes(stored[:word], "little", signed=True),
        int.from_bytes(stored[-word:], "little", signed=True),
    )
