"""The plan of a reduction along axes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array, DType, Finish, Fold, Recipe
from fastseg._inputs.arrays import Outline, as_array, as_axes, cast
from fastseg._inputs.devices import CPU, backend_of
from fastseg._inputs.dtypes import BOOL, FLOAT64, KINDS, require_kind, widest_dtype

from .call import Call
from .grouping import Grouping
from .merging import Merger, merger_for
from .reduce import Reduce
from .reductions import ALL, ANY, CENTER, MAX, MEAN, MIN, SQUARES, STD, SUM, VAR, Reduction
from .tiles import SMALL_BYTES, can_merge

# The CPU reduces float32 or float64 last axes of this many bytes quicker than any earlier axis.
LONG_ROW_BYTES = 768


@functools.cache
def axis_recipe(reduction: Reduction, dtype: DType) -> Recipe:
    if reduction in (ANY, ALL):
        return reduction.recipe(BOOL)
    name = "variance" if reduction is VAR else reduction.name
    require_kind(dtype, reduction.kinds, f"reduce_{name}")
    return reduction.recipe(reduction.function_dtype(dtype))


def _truth(data: Array) -> Array:
    if data.dtype.kind == "O" and not data.ndim:
        # NumPy wraps a generator or a set whole, and the wrapper's truth is not its elements'.
        raise TypeError(f"all and any take an array, not {type(data.item()).__name__}")
    return data.astype(BOOL)


class AxisReduce(Call[Array]):
    """Reduce the axes in the order in which they lie in memory, so that nothing is transposed."""

    def __init__(self, reduction: Reduction, data: Any, axis: Any, keepdims: bool) -> None:
        self.reduction = reduction
        data = as_array(data, reduction.fold)
        self.backend = backend_of(data)
        self.recipe = axis_recipe(reduction, data.dtype)
        if KINDS[data.dtype] not in "biufc" and type(data) is not Outline:
            data = _truth(data)  # only all and any accept such a dtype
        self.data = data
        self.axes = as_axes(axis, data.ndim)
        self.keepdims = keepdims
        self.order = list(range(data.ndim))
        if not data.flags.c_contiguous:
            self.order.sort(key=lambda each: -abs(data.strides[each]))

    def result(self) -> Array:
        spans = self._reduced_spans()
        if not self.data.flags.c_contiguous and self.data.nbytes > SMALL_BYTES:
            spans = [part for span in spans for part in self._mergeable_parts(*span)]
        # No array could hold the partial sums of a mean that overflow 64 bits.
        needs_128_bits = self._is_integer_mean() and any(
            self._length(span) << 8 * self.data.itemsize > 2**63 for span in spans
        )
        # The kernels write a square root only as a float.
        needs_cast = self.reduction.finish is Finish.ROOT and KINDS[self.recipe.empty.dtype] != "f"
        if needs_cast or (len(spans) > 1 and self.data.size and not needs_128_bits):
            order, result = self.order, self._in_passes(spans or [(0, 0)])
        else:
            order, call = self._in_one_pass()
            result = call.result()
        result = self._restore(result.reshape(self._kept_shape(order)), order)
        if not self.keepdims:
            result = result.squeeze(tuple(self.axes))
        return result[()] if self.backend is CPU and not result.ndim else result

    def merger(self) -> Merger:
        """How the results of this call on separate parts of the reduced axes combine."""
        return merger_for(self.recipe, self.data.dtype)

    def inputs(self) -> dict[str, Any]:
        return {"input_tensor": self.data}

    def gradients(self, names: Collection[str], cotangent: Array) -> dict[str, Array]:
        order, call = self._in_one_pass()
        cotangent = cotangent.reshape(self._kept_shape(range(self.data.ndim))).transpose(order)
        return {"input_tensor": self._restore(call.gradients(["data"], cotangent)["data"], order)}

    def _kept_shape(self, order: Sequence[int]) -> list[int]:
        return [1 if axis in self.axes else self.data.shape[axis] for axis in order]

    @staticmethod
    def _restore(array: Array, order: list[int]) -> Array:
        return array.transpose(sorted(range(len(order)), key=order.__getitem__))

    def _is_integer_mean(self) -> bool:
        return self.reduction is MEAN and self.data.dtype.kind in "iu"

    def _length(self, span: tuple[int, int]) -> int:
        return math.prod(self.data.shape[axis] for axis in self.order[slice(*span)])

    def _reduced_spans(self) -> list[tuple[int, int]]:
        """The ranges of `order` that are reduced. An axis of one element does not end a range."""
        places = [place for place, axis in enumerate(self.order) if self.data.shape[axis] != 1]
        spans = []
        for reduced, group in itertools.groupby(places, lambda at: self.order[at] in self.axes):
            if reduced:
                span = list(group)
                spans.append((span[0], span[-1] + 1))
        return spans

    def _mergeable_parts(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Split a span wherever seeing it as one axis would copy the data."""
        data = self.data.transpose(self.order)
        for place in range(start + 1, stop):
            if not can_merge(data, start, place + 1):
                yield start, place
                start = place
        yield start, stop

    def _in_one_pass(self) -> tuple[list[int], Reduce]:
        """An order of the axes with the reduced ones side by side, and the call that folds them."""
        order = self.order
        spans = self._reduced_spans() or [(0, 0)]
        if len(spans) > 1:
            order = sorted(order, key=lambda axis: axis not in self.axes)
            spans = [(0, len(self.axes))]
        return order, self._fold(self.reduction, self.recipe, self.data.transpose(order), *spans[0])

    def _first_span(self, spans: list[tuple[int, int]]) -> tuple[int, int]:
        """The last axes if they are long, and otherwise the span that leaves the least to do."""
        last = spans[-1]
        is_innermost = self._length((last[1], self.data.ndim)) == 1
        is_long = self._length(last) * self.data.itemsize >= LONG_ROW_BYTES
        if self.backend is CPU and is_innermost and is_long and self.data.dtype.char in "fd":
            return last
        return max(spans, key=self._length)

    def _in_passes(self, spans: list[tuple[int, int]]) -> Array:
        """Fold one span into wide partial results, and then reduce the rest of the axes."""
        xp, reduction, dtype = self.backend.xp, self.reduction, self.recipe.empty.dtype
        data = self.data.transpose(self.order)
        start, stop = self._first_span(spans)
        shape = (*data.shape[:start], *[1] * (stop - start), *data.shape[stop:])
        axes = [place for place, axis in enumerate(self.order) if axis in self.axes]

        def then(first: Reduction, wide: DType, second: Reduction) -> Array:
            partial = self._fold(first, first.recipe(wide), data, start, stop).result()
            return AxisReduce(second, partial.reshape(shape), axes, keepdims=True).result()

        with np.errstate(all="ignore"):
            if self._is_integer_mean():
                # Truncating twice is truncating once, and a mean has 128 bits for the whole sum.
                total = then(SUM, widest_dtype(dtype), MEAN)
                length = total.dtype.type(self._length((start, stop)))
                total = xp.sign(total) * (abs(total) // length)
            elif reduction in (VAR, STD):
                # The variance within the parts, which are of one size, and that between them.
                total = then(VAR, FLOAT64, MEAN) + then(CENTER, widest_dtype(data.dtype), VAR)
            elif reduction.fold is Fold.SQUARES:
                total = then(SQUARES, FLOAT64, SUM)
            else:
                is_exact = reduction in (MIN, MAX, ANY, ALL)
                total = then(reduction, dtype if is_exact else widest_dtype(dtype), reduction)
            return cast(xp.sqrt(total) if reduction.finish is Finish.ROOT else total, dtype)

    def _fold(
        self, reduction: Reduction, recipe: Recipe, data: Array, start: int, stop: int
    ) -> Reduce:
        all_rows = Grouping(self.backend, math.prod(data.shape[start:stop]))
        return Reduce(reduction, recipe, data, all_rows, start, stop)
