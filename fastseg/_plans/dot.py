"""The plan of `Segments.dot`. Its gradients are sums that the cotangent weights."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array, Terms
from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import as_axis, cast
from fastseg._inputs.dtypes import common_dtype, real_dtype, require_kind, working_dtype

from .call import Layout, with_rows
from .grouped import GroupedCall, as_reals
from .grouping import Grouping, total_recipe
from .reductions import float_for_integers

DOT_KINDS = "biufc"


def dot_layout(left: Any, right: Any, axis: Any, members: Any) -> Layout:
    """Check all but the numbers of rows. A traced extent is checked when the graph runs."""
    shapes = f"but have shapes {tuple(left.shape)} and {tuple(right.shape)}"
    rank = len(right.shape)
    if min(len(left.shape), rank) < 2:
        raise InvalidArgumentError(
            f"left and right need an axis of rows and a last axis to sum over, {shapes}"
        )
    axis = as_axis(axis, rank)
    if axis == rank - 1:
        raise InvalidArgumentError("dot sums over the last axis, so that cannot hold the rows")
    extents = zip(with_rows(left.shape, axis, axis + 1, None), right.shape, strict=False)
    if len(left.shape) != rank or any(type(a) is type(b) is int and a != b for a, b in extents):
        raise InvalidArgumentError(f"left and right may differ only along axis {axis}, {shapes}")
    for each in (left, right):
        require_kind(each.dtype, DOT_KINDS, "dot")
    dtype = common_dtype([float_for_integers(left.dtype), float_for_integers(right.dtype)])
    return Layout(with_rows(right.shape[:-1], axis, axis + 1, members), dtype)


class Dot(GroupedCall):
    """`data` is the right operand, which has the members' rows."""

    __slots__ = ("layout", "left", "out")

    def __init__(
        self, left: Array, right: Array, grouping: Grouping, axis: int, layout: Layout, out: Array
    ) -> None:
        self.layout = layout
        heads = math.prod(right.shape[axis + 1 : -1])
        super().__init__(right, grouping, axis, axis + 1, self.layout.dtype.kind == "c", heads)
        self.left = left
        self.out = out

    def inputs(self) -> dict[str, Any]:
        return {"left": self.left, "right": self.data}

    def result(self) -> Array:
        left, right = (cast(each, self.layout.dtype) for each in (self.left, self.data))
        # The parts of a complex product are those of the right, dotted with these two as reals.
        lefts = [left.conj(), _swap_parts(left)] if self.paired else [left]
        result = self.new_array(*self.layout, self.out)
        if not (result.size and left.size and right.size):
            result[...] = 0
            return self.deliver(result, self.out)
        for part, each in enumerate(lefts):
            for scale, block, dots in self._blocks(each, right, result[..., None]):
                self.grouping.dot(Terms(scale=scale), block, dots[..., part : part + 1])
        return self.deliver(result, self.out)

    def gradients(self, names: Collection[str], cotangent: Array) -> dict[str, Array]:
        if not (cotangent.size and self.left.size and self.data.size):
            return self.zero_gradients(names)
        with np.errstate(all="ignore"):
            return {name: self._gradient(name, cotangent) for name in names}

    def _gradient(self, name: str, cotangent: Array) -> Array:
        own, other = (self.left, self.data) if name == "left" else (self.data, self.left)
        other = cast(other, self.layout.dtype)
        if not self.paired:
            return cast(self._weighted_sum(name, other, cotangent), own.dtype)
        other = other.conj()
        gradient = self._weighted_sum(name, other, cotangent.real)
        gradient += 1j * self._weighted_sum(name, other, cotangent.imag)
        return cast(gradient if own.dtype.kind == "c" else gradient.real, own.dtype)

    def _weighted_sum(self, name: str, other: Array, weights: Array) -> Array:
        """For each row of the named operand, the other's rows that it met, times real weights."""
        grouping = self.grouping
        total = grouping.backend.empty(self.inputs()[name].shape, other.dtype)
        weights = cast(weights, working_dtype(other.dtype))[..., None]
        for block, factor, out in self._blocks(other, weights, total):
            if name == "left":
                grouping.fold(total_recipe(real_dtype(total.dtype)), block, out, factor)
            else:
                grouping.send_to_rows(block, factor, out)
        return total

    def _blocks(self, *arrays: Array) -> Iterator[tuple[Array, ...]]:
        """Real blocks along the arrays' last axis. Heads and outer slices can't share one axis."""
        blocks = []
        for array in arrays:
            view = array.reshape(self.outer, array.shape[self.start], self.heads, array.shape[-1])
            view = view.transpose(2, 0, 1, 3) if self.heads == 1 else view.transpose(0, 2, 1, 3)
            blocks.append([as_reals(each) if each.dtype.kind == "c" else each for each in view])
        return zip(*blocks, strict=True)


def _swap_parts(numbers: Array) -> Array:
    swapped = numbers.copy()
    swapped.real[...] = numbers.imag
    swapped.imag[...] = numbers.real
    return swapped
