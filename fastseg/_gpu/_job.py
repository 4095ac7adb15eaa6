"""A reduction's arguments, and how a finished fold is written to the output."""

from __future__ import annotations

import numpy as np

from fastseg._backend.primitives import Array, Finish, Fold, Recipe

from ._common import as_block
from ._launch import Struct, declare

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

struct Job {
    Input data;
    Input weights;
    Output out;
    Output side;
    i64 outer;
    i64 data_rows;
    i64 inner;
    i64 fold;
    i64 finish;
    i64 skipna;
    double ddof;
    u64 empty_bits;
    u64 more_empty_bits;  // for odd (imaginary) columns, or the high word of a complex128
    bool* fault;

    DEVICE i64 columns() const { return outer * inner; }

    template <class Real>
    DEVICE u64 encode(Real value) const {
        return encode_float(value, out.size, out.kind);
    }

    DEVICE u64 bits_of(const Outcome& outcome, i64 column) const {
        if (!outcome.is_empty) return outcome.bits;
        return column % 2 && out.size < 16 ? more_empty_bits : empty_bits;
    }

    DEVICE void write_side(i64 at_outer, i64 segment, i64 column, const Outcome& outcome) const {
        if (!side.base) return;
        char* address = side.at(at_outer, segment, column);
        if (side.size == 8) *reinterpret_cast<double*>(address) = outcome.side;
        else *reinterpret_cast<float*>(address) = float(outcome.side);
    }

    DEVICE void write(i64 at_outer, i64 segment, i64 column, const Outcome& outcome) const {
        char* address = out.at(at_outer, segment, column);
        store_bits(address, lesser<int>(out.size, 8), bits_of(outcome, column));
        if (out.size == 16) {
            store_bits(address + 8, 8, outcome.is_empty ? more_empty_bits : outcome.high_bits);
        }
        write_side(at_outer, segment, column, outcome);
    }
};
"""
)


def _empty_words(recipe: Recipe) -> list[int]:
    if recipe.finish == Finish.COUNT:
        return [0, 0]
    empty = np.ascontiguousarray(recipe.empty)
    words = empty.view(f"i{min(empty.itemsize, 8)}").tolist()
    return [words[0], words[-1]]


def as_job(
    recipe: Recipe,
    data: Array,
    out: Array,
    weights: Array | None,
    side: Array | None,
    fault: Array | None,
) -> Struct:
    """Describe a reduction as a `Job`."""
    blocks = map(as_block, (data, weights, out, side))
    steps = (recipe.fold, recipe.finish, bool(recipe.skipna), float(recipe.ddof))
    return (*blocks, *data.shape, *steps, *_empty_words(recipe), fault)
