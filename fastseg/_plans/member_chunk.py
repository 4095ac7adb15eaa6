"""Some of a grouped call's members, as a `Merger` sees them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastseg._backend.primitives import Array, DType, Finish
from fastseg._inputs.devices import CPU
from fastseg._inputs.dtypes import COMPLEX128, FLOAT32, FLOAT64, INT64

from .call import with_rows
from .grouping import Grouping
from .reduce import Reduce
from .reductions import COUNT, MAX, MIN, SUM, Reduction

# Stretches that are shorter than this on average are not worth a fold of their own.
_LEAST_STRETCH = 8

# How the results of these reductions for a segment's stretches reduce in turn.
_THEN = {SUM: SUM, COUNT: SUM, MIN: MIN, MAX: MAX}


class Stretches(NamedTuple):
    """Adjacent members with one id, such as a region's cells in a row of a map.

    If they are also adjacent in memory, scattering them makes each addition wait for the last.
    Folding them first, and then scattering their totals, takes whole vectors at a time.
    """

    of_members: Grouping
    by_segment: Grouping


def find_stretches(call: Reduce) -> Stretches | None:
    grouping, data = call.grouping, call.data
    are_adjacent = data.strides[call.stop - 1] == data.itemsize
    if grouping.ordered or grouping.indices is not None or not are_adjacent:
        return None
    ids: Array = grouping.ids
    changes = ids[1:] != ids[:-1]
    if (np.count_nonzero(changes) + 1) * _LEAST_STRETCH > len(ids):
        return None
    offsets = np.concatenate([[0], np.flatnonzero(changes) + 1, [len(ids)]])
    count = len(offsets) - 1
    return Stretches(
        Grouping(CPU, len(ids), count, offsets=offsets),
        Grouping(CPU, count, grouping.num_segments, ids[offsets[:-1]]),
    )


class MemberChunk(NamedTuple):
    """A `Chunk` that has more folds than an axis reduction's."""

    call: Reduce
    """Holds its arrays, grouping, axes and `skipna`."""
    first: int = 0
    """The position in the whole array of the first member of its chunk of ids."""
    picked: Array | None = None
    """Which members of that chunk these are, if they are not all."""
    stretches: Stretches | None = None

    def fold(self, reduction: Reduction, dtype: DType, empty: float | None = None) -> Array:
        call = self.call
        weights = None if reduction is COUNT else call.weights
        if self.stretches is None or reduction not in _THEN or empty is not None:
            return self._plan(reduction, dtype, empty, weights, call.grouping).result()
        stretches = self.stretches.of_members
        if reduction is SUM and call.data.dtype == FLOAT32 and weights is None:
            # Short runs sum several times faster into their own dtype, and within the same bound.
            narrow = self._plan(SUM, FLOAT32, None, weights, stretches).result()
            if not np.isinf(narrow).any():
                return self._by_segment(SUM, narrow.astype(dtype))
        partial = self._plan(reduction, dtype, None, weights, stretches).result()
        return self._by_segment(_THEN[reduction], partial)

    def counts(self) -> Array:
        call = self.call
        if call.recipe.skipna:
            return self.fold(COUNT, INT64)
        shape = with_rows((1,) * call.data.ndim, call.start, call.stop, -1)
        grouping = call.grouping if self.stretches is None else self.stretches.of_members
        return self._by_segment(SUM, grouping.counts().reshape(shape))

    def tally(self, finish: Finish) -> tuple[Array, Array]:
        """In one pass, the wide sum and that of the weights, which are squared for SQRT_N."""
        call = self.call
        dtype = COMPLEX128 if call.data.dtype.kind == "c" else FLOAT64
        if self._needs_no_tally():
            plain = Reduce(SUM, SUM.recipe(dtype), call.data, call.grouping, call.start, call.stop)
            chunk = self._replace(call=plain)
            totals = chunk.fold(SUM, dtype)
            return totals, np.broadcast_to(chunk.counts(), totals.shape).astype(FLOAT64)
        grouping = call.grouping if self.stretches is None else self.stretches.of_members
        plan = self._plan(SUM, dtype, None, call.weights, grouping)
        shape = plan.shape_with(grouping.num_segments)
        if not call.data.size:
            totals, divisors = np.zeros(shape, dtype), np.zeros(shape)
        else:
            totals, divisors = plan.statistics(plan.data_block(), finish, FLOAT64)
            totals *= divisors
            totals, divisors = totals.view(dtype), divisors[..., :: 2 if plan.paired else 1]
            totals, divisors = (
                (each.swapaxes(0, 1) if plan.heads > 1 else each).reshape(shape)
                for each in (totals, divisors)
            )
            if call.weights is not None and not divisors.all():
                totals = plan.result()  # weights that cancel leave a sum, but no quotient
        divisors = divisors**2 if finish is Finish.SQRT_N else divisors
        return self._by_segment(SUM, totals), self._by_segment(SUM, divisors)

    def whole_positions(self, positions: Array) -> Array:
        """Number members as the whole array does; -1 stays."""
        in_chunk = positions if self.picked is None else self.picked[positions].astype(INT64)
        return np.where(positions < 0, -1, in_chunk + self.first)

    def _needs_no_tally(self) -> bool:
        """Tallying short stretches is slow enough that it pays to look for a NaN first."""
        data = self.call.data
        is_slow = self.stretches is not None and data.dtype in (FLOAT32, FLOAT64)
        return is_slow and self.call.weights is None and not np.isnan(data.max(initial=0))

    def _plan(
        self,
        reduction: Reduction,
        dtype: DType,
        empty: float | None,
        weights: Array | None,
        grouping: Grouping,
    ) -> Reduce:
        call = self.call
        recipe = reduction.recipe(dtype, empty)._replace(skipna=call.recipe.skipna)
        return Reduce(reduction, recipe, call.data, grouping, call.start, call.stop, weights)

    def _by_segment(self, reduction: Reduction, rows: Array) -> Array:
        """A row per segment, from one per stretch if there are stretches."""
        if self.stretches is None:
            return rows
        recipe, axis = reduction.recipe(rows.dtype), self.call.start
        return Reduce(reduction, recipe, rows, self.stretches.by_segment, axis, axis + 1).result()
