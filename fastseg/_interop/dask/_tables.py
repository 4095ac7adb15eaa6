"""Partial results that have rows for only some of the segments."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastseg._backend.primitives import Array, DType
from fastseg._inputs.arrays import as_array
from fastseg._inputs.dtypes import FLOAT64
from fastseg._inputs.explain import HostIds
from fastseg._plans.member_chunk import MemberChunk, find_stretches
from fastseg._plans.merging import Fields, Merger
from fastseg._plans.reduce import Reduce
from fastseg._plans.reductions import SUM

from ._checks import IdRule, Witness
from ._chunks import Window, as_declared, fitting
from ._members import NO_SEGMENTS, Members, grouping_of, places_in, rows_at


class Table(NamedTuple):
    """A row of `fields` for each of the rising `segments`; no fields if there are none."""

    segments: HostIds
    fields: Fields
    witnesses: Sequence[Witness]


@dataclass(frozen=True)
class TableTasks:
    """The tasks of a reduction whose data has its rows on the axes `start:stop`."""

    merger: Merger
    dtypes: tuple[DType, ...]
    """Of each array of data."""
    start: int
    stop: int
    ordered: bool
    gathered: bool
    rule: IdRule | None

    def fold(self, rows: Window, members: Members, *chunks: Array) -> Table:
        """The table of one chunk of each array of data, which the weights' chunk may follow."""
        start, stop, recipe = self.start, self.stop, self.merger.recipe
        data, *others = (
            as_declared(fitting(chunk, rows, "data", start), dtype, recipe.fold)
            for chunk, dtype in zip(chunks, self.dtypes, strict=False)
        )
        fields: Fields = ()
        if len(members.segments):
            weights = None
            if len(chunks) > len(self.dtypes):
                weights = as_array(
                    chunks[-1] if members.picked is None else chunks[-1][members.picked]
                )
            grouping = grouping_of(members, data.shape[start:stop], self.ordered)
            summing = SUM.recipe(FLOAT64)._replace(skipna=recipe.skipna)
            call = Reduce(SUM, summing, data, grouping, start, stop, weights, None, others)
            chunk = MemberChunk(call, members.first, members.picked, find_stretches(call))
            fields = self.merger.start(chunk)
        return Table(members.segments, fields, members.witnesses)

    def select(self, low: int, high: int, table: Table) -> Table:
        """The rows of the segments `low:high`, as copies, so that the rest can be freed."""
        first, last = np.searchsorted(table.segments, [low, high])
        if last - first == len(table.segments):
            return table
        rows = (*(slice(None),) * self.start, slice(first, last))
        fields = tuple(field[rows].copy() for field in table.fields) if first < last else ()
        return table._replace(segments=table.segments[first:last].copy(), fields=fields)

    def merge(self, tables: list[Table]) -> Table:
        witnesses = [each for table in tables for each in table.witnesses]
        filled = [table for table in tables if table.fields]
        if not filled:
            segments, fields = NO_SEGMENTS, ()
        elif all(np.array_equal(table.segments, filled[0].segments) for table in filled[1:]):
            segments = filled[0].segments
            fields = functools.reduce(self.merger.combine, (table.fields for table in filled))
        else:
            segments, fields = self._join(filled)
        return Table(segments, fields, witnesses)

    def finish(self, low: int, high: int, row_shape: tuple[int, ...], tables: list[Table]) -> Array:
        """The result for the segments `low:high`, from the tables that reach them."""
        table = self.merge([self.select(low, high, each) for each in tables])
        if self.rule is not None:
            self.rule.judge(table.witnesses, self.gathered)
        if table.fields and len(table.segments) == high - low:
            return self.merger.finish(table.fields)
        empty = self.merger.recipe.empty
        shape = (*row_shape[: self.start], high - low, *row_shape[self.start :])
        result = np.full(shape, empty[0], empty.dtype)
        if table.fields:
            result[self._rows(table.segments - low)] = self.merger.finish(table.fields)
        return result

    def _join(self, tables: list[Table]) -> tuple[HostIds, Fields]:
        """Copy each table's rows into place, and combine only those that another has too."""
        segments = np.sort(np.concatenate([table.segments for table in tables]), kind="stable")
        segments = segments[np.append(True, segments[1:] != segments[:-1])]
        axis = self.start
        fields = tuple(
            np.empty((*field.shape[:axis], len(segments), *field.shape[axis + 1 :]), field.dtype)
            for field in tables[0].fields
        )
        written = np.zeros(len(segments), bool)
        for table in tables:
            places = places_in(segments, table.segments)
            is_shared = written[places]
            written[places] = True
            theirs, ours = self._rows(np.flatnonzero(is_shared)), self._rows(places[is_shared])
            combined = self.merger.combine(
                tuple(field[ours] for field in fields),
                tuple(field[theirs] for field in table.fields),
            )
            for field, rows, both in zip(fields, table.fields, combined, strict=True):
                field[self._rows(places)] = rows
                field[ours] = both
        return segments, fields

    def _rows(self, rising: HostIds) -> tuple[Any, ...]:
        return rows_at(self.start, rising)
