"""The one implementation behind sorted, unsorted, sparse, axis and `Segments` reductions."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from fastseg._backend.primitives import (
    FLOAT_FOLDS,
    Array,
    DType,
    Fault,
    Finish,
    Fold,
    Recipe,
    Rule,
    Terms,
)
from fastseg._inputs.arrays import cast
from fastseg._inputs.dtypes import FLOAT64, KINDS, nearest_value, working_dtype

from .call import with_rows
from .gradients import weighted_gradients
from .grouped import GroupedCall, with_whole_nans
from .grouping import Grouping
from .merging import Merger, merger_for
from .panels import panel_width
from .reductions import Reduction
from .tiles import can_merge, cut, is_packed, tile_of


class Reduce(GroupedCall):
    """Fold the rows of `data` by `grouping`. `weights` has shape (members, *heads, 1, ...)."""

    __slots__ = ("out", "recipe", "reduction", "weights")

    def __init__(
        self,
        reduction: Reduction,
        recipe: Recipe,
        data: Array,
        grouping: Grouping,
        start: int = 0,
        stop: int = 1,
        weights: Array | None = None,
        out: Array | None = None,
        others: Sequence[Array] = (),
    ) -> None:
        paired = data.dtype.kind == "c" and (recipe.fold is Fold.SUM or recipe.fold in FLOAT_FOLDS)
        heads = 1 if weights is None else math.prod(weights.shape[1:]) or 1
        GroupedCall.__init__(self, data, grouping, start, stop, paired, heads)
        self.reduction = reduction
        self.recipe = recipe
        self.weights = weights
        self.out = out
        self.others = tuple(others)

    def result(self) -> Array:
        grouping = self.grouping
        result = self.new_result(grouping.num_segments, self.recipe.empty.dtype, self.out)
        if not result.size:
            if grouping.explain is not None:
                # No kernel has anything to write, and offsets might dwarf the input.
                grouping.explain()
        elif all(map(self._is_block, self.operands())):
            grouping.check(self.write(result))
        elif self._is_reversed():
            axis = self.data.ndim - self.stop
            transposed = [each.T for each in self.operands()]
            result[...] = self.on(transposed, axis, axis + 1, self.weights).result().T
        else:
            result = self._in_tiles()
        return self.deliver(result, self.out)

    def write(self, result: Array) -> Fault:
        grouping, recipe, block = self.grouping, self.recipe, self.data_block()
        out = self.to_block(result, grouping.num_segments)
        if self.out is None or not panel_width(grouping, recipe, block, self.weight_block()):
            return self.fold_into(recipe, block, out)
        # A later panel could run out of memory, when `out` must still be as it was.
        whole = grouping.backend.empty(out.shape, out.dtype)
        fault = self.fold_into(recipe, block, whole)
        out[...] = whole
        return fault

    def merger(self) -> Merger:
        """How the results of this call on separate rows combine."""
        return merger_for(self.recipe, self.data.dtype, self.weights is not None)

    def inputs(self) -> dict[str, Any]:
        return {"data": self.data, "weights": self.weights}

    def gradients(self, names: Collection[str], cotangent: Array) -> dict[str, Array]:
        assert self.reduction.gradient is not None
        if not (self.data.size and cotangent.size):
            return self.zero_gradients(names)
        cotangent = self.to_block(cotangent, self.grouping.num_segments)
        with np.errstate(all="ignore"):
            if self.weights is not None:
                return weighted_gradients(self, names, cotangent)
            return {"data": self.reduction.gradient(self, cotangent)}

    def scaled_gradient(self, scale: Array, factor: Array | None) -> Array:
        """The data's gradient, if a member's share is its segment's `scale` times `factor`."""
        if self.recipe.skipna and self.grouping.indices is None:
            terms = Terms(scale=scale, factor=factor)
            return self.spread_gradient(Rule.SCALE, terms, self.data_block(), skipna=True)
        gradient, out = self.new_gradient()
        self.grouping.send_to_rows(scale, factor, out)
        if self.recipe.skipna:
            self.clear_skipped(gradient, self.data)
        return gradient

    def clear_skipped(self, gradient: Array, data: Array) -> None:
        self.grouping.backend.xp.copyto(gradient, gradient.dtype.type(0), where=data != data)

    def data_block(self) -> Array:
        block = GroupedCall.data_block(self)
        recipe = self.recipe
        if self.paired and recipe.skipna:
            return with_whole_nans(block, self.data.dtype, self.grouping.backend.xp)
        if (self.weights is not None or recipe.fold in FLOAT_FOLDS) and block.dtype.kind in "iu":
            return block.astype(FLOAT64)
        return block

    def needs_only_truth(self) -> bool:
        return self.recipe.fold in (Fold.ANY, Fold.ALL)

    def weight_block(self) -> Array | None:
        if self.weights is None:
            return None
        inexact = KINDS[self.data.dtype] in "fc"
        weights = cast(self.weights, working_dtype(self.data.dtype) if inexact else FLOAT64)
        return weights.reshape(self.grouping.size, self.heads, 1).transpose(1, 0, 2)

    def fold_into(self, recipe: Recipe, block: Array, out: Array) -> Fault:
        if self.paired and recipe.empty.dtype.kind != "c":
            return self._fold_complex_to_real(recipe, block, out)
        if self.paired:
            recipe = recipe._replace(empty=recipe.empty.view(out.dtype))
        return self.grouping.fold(recipe, block, out, self.weight_block())

    def statistics(
        self, block: Array, finish: Finish, dtype: DType, fold: Fold = Fold.SUM
    ) -> tuple[Array, Array]:
        """Another fold of the same members, and its side result; 0 where a segment is empty."""
        value = self.new_block(block, self.grouping.num_segments, dtype)
        side = self.new_block(block, self.grouping.num_segments, working_dtype(dtype))
        recipe = Recipe(fold, finish, nearest_value(0, dtype), self.recipe.skipna)
        self.grouping.fold(recipe, block, value, self.weight_block(), side)
        return value, side

    def _is_block(self, data: Array) -> bool:
        """Whether kernels can read these columns of the data with no copy."""
        if data.flags.c_contiguous:
            return True
        heads = () if self.weights is None else self.weights.shape[1:]
        inner_start = max([self.stop, *(at + 2 for at, extent in enumerate(heads) if extent != 1)])
        outer_axes = (0, self.start) if self.start else (self.stop, inner_start)
        if not (can_merge(data, *outer_axes) and can_merge(data, inner_start, data.ndim)):
            return False
        # Strided columns are folded as if they were outer slices, so there can be no others.
        has_outer = math.prod(data.shape[slice(*outer_axes)]) > 1
        return is_packed(data, inner_start) or not (has_outer or self.paired)

    def _in_tiles(self) -> Array:
        """Fold some columns at a time, into a new array: an error must leave `out` as it was."""
        data, weights, start, stop = self.data, self.weights, self.start, self.stop
        segments, dtype = self.grouping.num_segments, self.recipe.empty.dtype
        result = self.new_result(segments, dtype, None)
        columns = [axis for axis in range(data.ndim) if not start <= axis < stop]
        columns.sort(key=lambda axis: -abs(data.strides[axis]))
        fault: Fault = False
        for index in cut(self.operands(), columns, self._is_block):
            own = weights if weights is None or start else tile_of(weights, index)
            call = self.on([each[index] for each in self.operands()], start, stop, own)
            tile = call.new_result(segments, dtype, None)
            fault = fault | call.write(tile)
            result[with_rows(index, start, stop, slice(None))] = tile
        self.grouping.check(fault)
        return result

    def _is_reversed(self) -> bool:
        """Whether the data is in Fortran order, where merging axes into a block would copy it."""
        plain = self.stop == self.start + 1 and self.heads == 1
        return plain and all(each.flags.f_contiguous for each in self.operands())

    def on(self, operands: list[Array], start: int, stop: int, weights: Array | None) -> Reduce:
        """The same call on other arrays."""
        data, *others = operands
        return type(self)(
            self.reduction, self.recipe, data, self.grouping, start, stop, weights, None, others
        )

    def _fold_complex_to_real(self, recipe: Recipe, block: Array, out: Array) -> Fault:
        """A count is that of either part, and a variance or a sum of squares that of both."""
        if recipe.finish is Finish.COUNT:
            return self.grouping.fold(recipe, block[..., ::2], out)
        xp = self.grouping.backend.xp
        parts = self.new_block(block, out.shape[1], FLOAT64)
        negative_if_empty = recipe._replace(finish=Finish.TOTAL, empty=nearest_value(-1, FLOAT64))
        fault = self.grouping.fold(negative_if_empty, block, parts)
        with np.errstate(all="ignore"):
            variance = parts[..., ::2] + parts[..., 1::2]
            value = xp.sqrt(variance) if recipe.finish is Finish.ROOT else variance
            out[...] = xp.where(variance < 0, float(recipe.empty[0]), value)
        return fault
