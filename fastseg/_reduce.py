"""The one implementation behind sorted, unsorted, sparse, axis and `Segments` reductions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arrays import cast
from ._dtypes import FLOAT64, KINDS, nearest_value, real_dtype, working_dtype
from ._gradients import weights_gradient
from ._grouped import GroupedCall
from ._grouping import Grouping
from ._primitives import Array, DType, Fault, Finish, Fold, Recipe

if TYPE_CHECKING:
    from ._reductions import Reduction


class Reduce(GroupedCall):
    """Fold the rows of `data` by `grouping`. `weights` has a member a row, and perhaps heads."""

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
    ) -> None:
        paired = data.dtype.kind == "c" and recipe.fold in (Fold.SUM, Fold.VARIANCE)
        heads = 1 if weights is None else math.prod(weights.shape[1:]) or 1
        GroupedCall.__init__(self, data, grouping, start, stop, paired, heads)
        self.reduction = reduction
        self.recipe = recipe
        self.weights = weights
        self.out = out

    def result(self) -> Array:
        grouping = self.grouping
        result = self.new_result(grouping.num_segments, self.recipe.empty.dtype, self.out)
        if self.data.ndim > 2 and self._is_reversed():
            result[...] = self._reversed().result().T
        elif result.size:
            out = self.to_block(result, grouping.num_segments)
            grouping.check(self.fold_into(self.recipe, self.data_block(), out))
        elif grouping.explain is not None:
            # No kernel has anything to write, and offsets might dwarf the input.
            grouping.explain()
        return self.deliver(result, self.out)

    def inputs(self) -> dict[str, Any]:
        if self.reduction.gradient is None:
            return {}
        weights = {} if self.weights is None else {"weights": self.weights}
        return {"data": self.data, **weights}

    def gradient(self, name: str, cotangent: Array) -> Array:
        assert self.reduction.gradient is not None
        if not (self.data.size and cotangent.size):
            argument = self.inputs()[name]
            return self.grouping.backend.xp.zeros(argument.shape, argument.dtype)
        rule = weights_gradient if name == "weights" else self.reduction.gradient
        with np.errstate(all="ignore"):
            return rule(self, self.to_block(cotangent, self.grouping.num_segments))

    def data_block(self) -> Array:
        block = GroupedCall.data_block(self)
        recipe = self.recipe
        if self.paired and recipe.skipna:
            # A complex number is NaN if either part is, and then both parts must be left out.
            xp = self.grouping.backend.xp
            whole = block.view(self.data.dtype)
            nan = self.data.dtype.type(complex(math.nan, math.nan))
            return xp.ascontiguousarray(xp.where(xp.isnan(whole), nan, whole)).view(block.dtype)
        if (self.weights is not None or recipe.fold is Fold.VARIANCE) and block.dtype.kind in "iu":
            return block.astype(FLOAT64)
        return block

    def needs_only_truth(self) -> bool:
        return self.recipe.fold in (Fold.ANY, Fold.ALL)

    def weight_block(self) -> Array | None:
        if self.weights is None:
            return None
        inexact = KINDS[self.data.dtype] in "fc"
        precision = real_dtype(self.data.dtype) if inexact else FLOAT64
        weights = cast(cast(self.weights, precision), working_dtype(precision))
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

    def _is_reversed(self) -> bool:
        """Whether the data is in Fortran order, where merging axes into a block would copy it."""
        flags = self.data.flags
        plain = self.stop == self.start + 1 and self.heads == 1
        return bool(plain and flags.f_contiguous and not flags.c_contiguous)

    def _reversed(self) -> Reduce:
        data, axis = self.data.T, self.data.ndim - self.stop
        return Reduce(
            self.reduction, self.recipe, data, self.grouping, axis, axis + 1, self.weights
        )

    def _fold_complex_to_real(self, recipe: Recipe, block: Array, out: Array) -> Fault:
        """A count is that of either part, and a variance the sum of both parts'."""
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
