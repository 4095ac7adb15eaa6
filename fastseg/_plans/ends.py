"""The plan of `Segments.first` and `Segments.last`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array, DType, Fault, Fold
from fastseg._inputs.devices import is_instance
from fastseg._inputs.dtypes import FLOAT32, INT64, KINDS

from .member_chunk import MemberChunk
from .merging import Fields, Merger
from .reduce import Reduce
from .reductions import Reduction

# Each selects the member whose position is the least or the greatest.
FIRST = Reduction("first", Fold.ARGMIN)
LAST = Reduction("last", Fold.ARGMAX)


def can_be_missing(dtype: DType) -> bool:
    return dtype.kind not in "biuSU" and not issubclass(dtype.type, np.void)


def _is_missing(value: Any) -> bool:
    if type(value) is str:
        return False
    if value is None or is_instance(value, "pandas.api.typing", "NAType"):
        return True
    return not getattr(value, "ndim", 0) and bool(value != value)


class Ends(Reduce):
    __slots__ = ()

    def write(self, result: Array) -> Fault:
        block = self.to_block(result, self.grouping.num_segments)
        self.select(self.positions(), block, self.recipe.empty)
        return False

    def gradients(self, names: Collection[str], cotangent: Array) -> dict[str, Array]:
        if not (self.data.size and cotangent.size):
            return self.zero_gradients(names)
        return {"data": self.gradient_of_selection(self.positions(), cotangent)}

    def merger(self) -> Merger:
        return EndMerger(self.recipe, self.data.dtype, False, self.reduction)

    def positions(self) -> Array:
        """A vector of the selected members or, if each column has its own, a block."""
        grouping, is_last = self.grouping, self.recipe.fold is LAST.fold
        backend, segments = grouping.backend, grouping.num_segments
        if grouping.ordered and not self.recipe.skipna:
            offsets: Array = grouping.runs(gather=False).offsets
            starts, stops = offsets[:-1], offsets[1:]
            return backend.xp.where(starts < stops, stops - 1 if is_last else starts, -1)
        data = self._with_nans() if self.recipe.skipna else None
        shape = (1, segments, 1) if data is None else (self.outer, segments, self.inner)
        positions = backend.empty(shape, INT64)
        backend.find_ends(data, grouping.member_ids(), grouping.indices, positions, is_last)
        return positions.reshape(-1) if shape == (1, segments, 1) else positions

    def _with_nans(self) -> Array:
        """A block of floats or times that is missing where the data is."""
        xp, block = self.grouping.backend.xp, self.to_block(self.data, self.data_rows())
        if KINDS[block.dtype] in "fMm":
            return block
        if block.dtype.kind in "OT":
            is_missing = np.vectorize(_is_missing, [bool])(block)
        else:
            is_missing = block != block
        return xp.where(is_missing, FLOAT32.type("nan"), FLOAT32.type(0))


@dataclass(eq=False, repr=False)
class EndMerger(Merger):
    """The selected members' values, and their positions in the whole array."""

    reduction: Reduction

    def start(self, chunk: MemberChunk) -> Fields:
        call = chunk.call
        ends = Ends(self.reduction, self.recipe, call.data, call.grouping, call.start, call.stop)
        segments, positions = call.grouping.num_segments, ends.positions()
        values = ends.new_result(segments, self.data_dtype, None)
        block = ends.to_block(values, segments)
        ends.select(positions, block, self.recipe.empty)
        whole = chunk.whole_positions(positions)
        whole = np.broadcast_to(whole[:, None] if whole.ndim == 1 else whole, block.shape)
        return values, whole.reshape(values.shape)

    def combine(self, left: Fields, right: Fields) -> Fields:
        if self.recipe.fold is LAST.fold:
            takes_right = right[1] > left[1]
        else:
            takes_right = (left[1] < 0) | ((right[1] >= 0) & (right[1] < left[1]))
        return tuple(np.where(takes_right, *pair) for pair in zip(right, left, strict=True))

    def value(self, fields: Fields) -> tuple[Array, None]:
        return fields[0], None
