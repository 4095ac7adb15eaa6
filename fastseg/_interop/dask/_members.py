"""The members of one chunk, numbered by the few segments that they fall in."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastseg._backend.primitives import Array, DType, Finish
from fastseg._inputs.arrays import kernel_ids
from fastseg._inputs.devices import CPU
from fastseg._inputs.dtypes import FLOAT64, INT64
from fastseg._inputs.explain import HostIds
from fastseg._plans.call import with_rows
from fastseg._plans.grouping import Grouping
from fastseg._plans.reduce import Reduce
from fastseg._plans.reductions import COUNT, Reduction

from ._checks import IdRule, Witness
from ._chunks import Window, fitting

# Sorting an id costs about as much as keeping this many more elements in a table.
_ELEMENTS_PER_SORTED_ID = 16

NO_SEGMENTS = np.empty(0, INT64)


class Members(NamedTuple):
    """Local segment k is `segments[k]` of the whole. They are given by `ids` or by `offsets`."""

    segments: HostIds
    ids: HostIds | None = None
    offsets: HostIds | None = None
    indices: HostIds | None = None
    first: int = 0
    """The position in the whole array of the first member of the chunk of ids."""
    picked: HostIds | None = None
    """Which members of that chunk these are, if they are not all."""
    witnesses: Sequence[Witness] = ()


def from_offsets(offsets: HostIds, start: int, stop: int) -> Members:
    """The members `start:stop`, without making an id for each."""
    if start == stop:
        return Members(NO_SEGMENTS)
    low, high = np.searchsorted(offsets, [start, stop - 1], side="right") - 1
    bounds = np.clip(offsets[low : high + 2], start, stop) - start
    filled = np.flatnonzero(bounds[1:] > bounds[:-1])
    return Members(filled + low, offsets=np.append(bounds[filled], stop - start), first=start)


@dataclass(frozen=True)
class Numbering:
    """Makes `Members` of chunks of ids. `rule` is None for ids that have been checked."""

    rule: IdRule | None
    ordered: bool
    width: int
    """How many elements a row of a chunk of data has."""

    def members(self, ids: Array, window: Window) -> Members:
        ids = fitting(ids, window, "segment_ids")
        witnesses, is_sound = self.rule.examine(ids, None, window) if self.rule else ([], True)
        members = self._number(kernel_ids(ids, CPU)) if is_sound else Members(NO_SEGMENTS)
        return members._replace(first=window[0].start, witnesses=witnesses)

    def route(
        self, bounds: HostIds, ids: Array, indices: Array, window: Window
    ) -> dict[int | None, Members]:
        """Deal members out to the chunks of a table, by the first row of each; None has no rows."""
        ids, indices = fitting(ids, window, "segment_ids"), fitting(indices, window, "indices")
        witnesses, is_sound = self.rule.examine(ids, indices, window) if self.rule else ([], True)
        routed: dict[int | None, Members] = {None: Members(NO_SEGMENTS, witnesses=witnesses)}
        if not is_sound:
            return routed
        ids, indices = kernel_ids(ids, CPU), kernel_ids(indices, CPU)
        # A dropped member has the index -1, and so goes to no chunk.
        homes = np.searchsorted(bounds, indices, side="right") - 1
        offsets, order, _ = CPU.sort_members(homes, len(bounds) - 1)
        for row, (start, stop) in zip(bounds.tolist(), itertools.pairwise(offsets), strict=False):
            if start < stop:
                picked = order[start:stop]
                routed[row] = self._number(ids[picked])._replace(
                    indices=indices[picked] - row,
                    first=window[0].start,
                    picked=picked,
                    witnesses=witnesses,
                )
        return routed

    def _number(self, ids: HostIds) -> Members:
        """Number segments so that their table is never much larger than the chunk."""
        least, greatest = CPU.id_range([ids[[0, -1]] if self.ordered and ids.size else ids])
        if greatest < 0:
            return Members(NO_SEGMENTS)
        if least < greatest // 8:
            least = 0  # a few more rows cost less than a pass over the ids
        spare_rows = greatest + 1 - least - len(ids)
        if spare_rows * self.width <= len(ids) * _ELEMENTS_PER_SORTED_ID:
            return Members(np.arange(least, greatest + 1), ids - least if least else ids)
        segments, local = np.unique(ids, return_inverse=True)
        dropped = int(np.searchsorted(segments, 0))
        return Members(segments[dropped:].astype(INT64), local - dropped)


def pick_route(routed: dict[int | None, Members], window: Window) -> Members:
    (rows,) = window
    return routed.get(rows.start if rows.stop > rows.start else None, routed[None])


class SegmentChunk(NamedTuple):
    """A `MemberChunk` of these members."""

    call: Reduce
    members: Members

    def fold(self, reduction: Reduction, dtype: DType, empty: float | None = None) -> Array:
        return self._plan(reduction, dtype, empty, self.call.weights).result()

    def counts(self) -> Array:
        call = self.call
        if call.recipe.skipna:
            return self._plan(COUNT, INT64, None, None).result()
        ones = (1,) * call.data.ndim
        return call.grouping.counts().reshape(with_rows(ones, call.start, call.stop, -1))

    def weight_totals(self, finish: Finish) -> Array:
        call = self.call
        segments = call.grouping.num_segments
        totals = np.empty(call.shape_with(segments), FLOAT64)
        if totals.size:
            divisors = call.statistics(call.data_block(), finish, FLOAT64)[1]
            call.to_block(totals, segments)[...] = divisors[..., :: 2 if call.paired else 1]
        return totals**2 if finish is Finish.SQRT_N else totals

    def whole_positions(self, positions: Array) -> Array:
        picked = self.members.picked
        in_chunk = positions if picked is None else picked[positions].astype(INT64)
        return np.where(positions < 0, -1, in_chunk + self.members.first)

    def _plan(
        self, reduction: Reduction, dtype: DType, empty: float | None, weights: Array | None
    ) -> Reduce:
        call = self.call
        recipe = reduction.recipe(dtype, empty)._replace(skipna=call.recipe.skipna)
        return Reduce(reduction, recipe, call.data, call.grouping, call.start, call.stop, weights)


def grouping_of(members: Members, rows: Sequence[int], ordered: bool) -> Grouping:
    """The grouping of a chunk of data whose row axes have the extents `rows`."""
    size = math.prod(rows) if members.ids is None else len(members.ids)
    segments = len(members.segments)
    return Grouping(
        CPU, size, segments, members.ids, None, ordered, members.indices, members.offsets
    )
