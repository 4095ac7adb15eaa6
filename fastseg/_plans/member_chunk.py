"""Some of a grouped call's members, as a `Merger` sees them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastseg._backend.primitives import Array, DType, Finish
from fastseg._inputs.dtypes import FLOAT64, INT64

from .call import with_rows
from .reduce import Reduce
from .reductions import COUNT, Reduction


class MemberChunk(NamedTuple):
    """A `Chunk` that has more folds than an axis reduction's."""

    call: Reduce
    """Holds its arrays, grouping, axes and `skipna`."""
    first: int = 0
    """The position in the whole array of the first member of its chunk of ids."""
    picked: Array | None = None
    """Which members of that chunk these are, if they are not all."""

    def fold(self, reduction: Reduction, dtype: DType, empty: float | None = None) -> Array:
        return self._plan(reduction, dtype, empty, self.call.weights).result()

    def counts(self) -> Array:
        call = self.call
        if call.recipe.skipna:
            return self._plan(COUNT, INT64, None, None).result()
        ones = (1,) * call.data.ndim
        return call.grouping.counts().reshape(with_rows(ones, call.start, call.stop, -1))

    def weight_totals(self, finish: Finish) -> Array:
        """The sum of the weights for MEAN, and of their squares for SQRT_N."""
        call = self.call
        segments = call.grouping.num_segments
        totals = np.empty(call.shape_with(segments), FLOAT64)
        if totals.size:
            divisors = call.statistics(call.data_block(), finish, FLOAT64)[1]
            call.to_block(totals, segments)[...] = divisors[..., :: 2 if call.paired else 1]
        return totals**2 if finish is Finish.SQRT_N else totals

    def whole_positions(self, positions: Array) -> Array:
        """Number members as the whole array does; -1 stays."""
        in_chunk = positions if self.picked is None else self.picked[positions].astype(INT64)
        return np.where(positions < 0, -1, in_chunk + self.first)

    def _plan(
        self, reduction: Reduction, dtype: DType, empty: float | None, weights: Array | None
    ) -> Reduce:
        call = self.call
        recipe = reduction.recipe(dtype, empty)._replace(skipna=call.recipe.skipna)
        return Reduce(reduction, recipe, call.data, call.grouping, call.start, call.stop, weights)
