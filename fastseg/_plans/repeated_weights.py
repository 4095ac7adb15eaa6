"""Weights such as (edges, 1, width), which repeat along an axis before one that they vary along.

No block can show those. So the call is made for each slice of the data along such axes.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from fastseg._backend.primitives import Array
from fastseg._inputs.arrays import cast
from fastseg._inputs.dtypes import FLOAT32, FLOAT64

from .call import Call, RowSparse
from .grouped import check_result
from .reduce import Reduce
from .tiles import Index


def repeated_axes(weights: Array, data: Array) -> list[int]:
    """The axes along which the weights repeat, but for trailing ones, which a block can show."""
    return [
        axis
        for axis in range(1, weights.ndim)
        if weights.shape[axis] == 1 < data.shape[axis] and set(weights.shape[axis:]) != {1}
    ]


class RepeatedWeights(Call[Array]):
    """`whole` has the call's arguments, but cannot be run."""

    __slots__ = ("whole",)

    def __init__(self, whole: Reduce) -> None:
        self.whole = whole

    def inputs(self) -> dict[str, Any]:
        return self.whole.inputs()

    def result(self) -> Array:
        whole = self.whole
        segments, dtype = whole.grouping.num_segments, whole.recipe.empty.dtype
        check_result(whole.shape_with(segments), dtype, whole.out)
        result = whole.new_result(segments, dtype, None)  # an error must leave `out` as it was
        for index, call in self._slices():
            result[index] = call.result()
        return whole.deliver(result, whole.out)

    def gradients(self, names: Collection[str], cotangent: Array) -> dict[str, Array]:
        data, weights = self.inputs().values()
        backend = self.whole.grouping.backend
        gradients: dict[str, Any] = {}
        total = backend.xp.zeros(weights.shape, FLOAT64) if "weights" in names else None
        values = None
        for index, call in self._slices():
            gradients = call.gradients(names, cotangent[index])
            if total is not None:
                with np.errstate(all="ignore"):
                    total += gradients["weights"]
            if "data" in names:
                own = gradients["data"]
                own = own.values if isinstance(own, RowSparse) else own
                if values is None:
                    values = backend.empty((len(own), *data.shape[1:]), data.dtype)
                values[index] = own
        if total is not None:
            gradients["weights"] = cast(total, weights.dtype)
        if values is not None:
            last = gradients["data"]
            is_sparse = isinstance(last, RowSparse)
            gradients["data"] = RowSparse(last.rows, values) if is_sparse else values
        return gradients

    def _slices(self) -> Iterator[tuple[Index, Reduce]]:
        data, weights = self.inputs().values()
        axes = repeated_axes(weights, data)
        # Halves are widened, so that their gradient is rounded once.
        weights = cast(weights, FLOAT32) if weights.itemsize <= 2 else weights
        spans = [
            [slice(k, k + 1) for k in range(extent)] if axis in axes else [slice(None)]
            for axis, extent in enumerate(data.shape)
        ]
        for index in itertools.product(*spans):
            yield index, self.whole.on([data[index]], 0, 1, weights)
