"""Reductions of dates and durations, which fold as int64. NaT is the least of those."""

from __future__ import annotations

import numpy as np

from fastseg._backend.primitives import Array, Fault, Finish, Fold
from fastseg._inputs.devices import CPU
from fastseg._inputs.dtypes import INT64, NAT, nearest_value

from .member_chunk import MemberChunk
from .merging import Fields, Merger, merger_for
from .reduce import Reduce
from .reductions import SUM


class TimeReduce(Reduce):
    __slots__ = ()

    def write(self, result: Array) -> Fault:
        ticks = self.data.view(INT64)
        is_whole = ticks.flags.c_contiguous
        least = CPU.id_range([ticks.reshape(-1)])[0] if is_whole else ticks.min(initial=0)
        if least != NAT:
            recipe = self.recipe._replace(empty=self.recipe.empty.view(INT64), skipna=False)
            out = None if self.out is None else self.out.view(INT64)
            call = Reduce(
                self.reduction, recipe, ticks, self.grouping, self.start, self.stop, out=out
            )
            return call.write(result.view(INT64))
        merger = self.merger()
        with np.errstate(all="ignore"):
            result[...] = merger.finish(merger.start(MemberChunk(self)))
        return False

    def merger(self) -> Merger:
        return TimeMerger(self.recipe, self.data.dtype, weighted=False)


class TimeMerger(Merger):
    """The numbers of members and of times that are not NaT, and then the fields of the integers."""

    def start(self, chunk: MemberChunk) -> Fields:
        ticks = chunk.call.data.view(INT64)
        is_time = ticks != NAT
        of_flags = _with_data(chunk, is_time)
        members, present = of_flags.counts(), of_flags.fold(SUM, INT64)
        if self.recipe.finish is Finish.COUNT:
            return members, present
        if self.recipe.fold is Fold.SUM:
            ticks = ticks * is_time
        elif self._shift():
            ticks = ticks - 1
        return members, present, *self._integers().start(_with_data(chunk, ticks))

    def combine(self, left: Fields, right: Fields) -> Fields:
        rest = self._integers().combine(left[2:], right[2:]) if left[2:] else ()
        return left[0] + right[0], left[1] + right[1], *rest

    def value(self, fields: Fields) -> tuple[Array, Array | None]:
        members, present, *rest = fields
        if not rest:
            return present, None
        if self.recipe.finish is Finish.MEAN:
            rest[-1] = present  # the divisor
        value = self._integers().value(tuple(rest))[0]
        if self.recipe.fold in (Fold.MIN, Fold.MAX):
            value = value + self._shift()
        elif self.recipe.fold is Fold.SUM and not self.recipe.skipna:
            value = np.where(present < members, NAT, value)
        return value, (present if self.recipe.skipna else members) == 0

    def _shift(self) -> bool:
        """Whether NaT must be the greatest value, which it becomes when 1 is taken from all."""
        return (self.recipe.fold in (Fold.MAX, Fold.ARGMAX)) != self.recipe.skipna

    def _integers(self) -> Merger:
        return merger_for(self.recipe._replace(empty=nearest_value(0, INT64), skipna=False), INT64)


def _with_data(chunk: MemberChunk, data: Array) -> MemberChunk:
    call = chunk.call
    plain = Reduce(SUM, SUM.recipe(INT64), data, call.grouping, call.start, call.stop)
    return chunk._replace(call=plain)
