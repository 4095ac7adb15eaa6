"""The graph of a sorted, unsorted, sparse or `Segments` reduction.

Each chunk of data folds into a table of the segments that it touches. Each chunk of the result is
then a tree reduction of its rows of those tables: of all of them for lazy ids, and otherwise of
just those that reach it.
"""

from __future__ import annotations

import functools
import itertools
import math

import dask.array as da
import numpy as np

from fastseg._backend.primitives import Array
from fastseg._errors import check_size
from fastseg._inputs.arrays import Outline
from fastseg._inputs.devices import CPU
from fastseg._plans.reduce import Reduce

from ._checks import IdRule
from ._chunks import (
    Lazy,
    blockwise,
    chunked,
    chunks_of,
    outline,
    single_threaded,
    spans,
    usual_chunk_bytes,
    windows,
    windows_of,
)
from ._members import Numbering, pick_route
from ._tables import TableTasks

# A typical partial result: a float64 total and an int64 count.
_BYTES_PER_PARTIAL_ELEMENT = 16

# With lazy ids each chunk of the result costs a task for each chunk of data, so there are few.
_MOST_RESULT_CHUNKS = 128


def reduce(call: Reduce, name: str) -> Lazy:
    graph = _Graph(call, name)
    tables, reaches = graph.tables()
    segments = call.grouping.num_segments
    most = max(_MOST_RESULT_CHUNKS, len(reaches or ()))
    step = max(graph.rows_per_chunk, -(-segments // most))
    pieces = []
    for low in range(0, segments or 1, step):
        high = min(low + step, segments)
        some = tables
        if reaches is not None and step < segments:
            reaching = [
                n for n, (least, last) in enumerate(reaches) if least < high and last >= low
            ]
            some = tables.blocks[(*(slice(None),) * graph.member_axis, reaching or [0])]
        pieces.append(graph.result_chunk(some, low, high))
    return da.concatenate(pieces, axis=call.start)


class _Graph:
    def __init__(self, call: Reduce, name: str) -> None:
        grouping = call.grouping
        check_size(call.shape_with(grouping.num_segments), call.recipe.empty.itemsize)
        self.call = call
        self.name = name
        self.gathered = grouping.indices is not None
        self.data, self.ids, self.stop = call.data, grouping.ids, call.stop
        is_scalar = call.start == call.stop
        if self.ids is not None and not isinstance(self.ids, Outline) and not self.gathered:
            self.ids = self.ids.reshape(call.data.shape[call.start : call.stop])
        if is_scalar:
            self.data, self.ids, self.stop = _with_row_axis(self.data), _with_row_axis(self.ids), 1

        self.rule = None
        if isinstance(self.ids, Outline) or isinstance(grouping.indices, Outline):
            self.rule = IdRule(grouping.num_segments, grouping.ordered, call.data_rows(), is_scalar)
        elif grouping.explain is not None:
            grouping.explain()

        guides = () if self.gathered or call.start else (self.ids, call.weights)
        self.chunks = chunks_of(self.data, *call.others, *guides, shape=self.data.shape)
        columns = self.chunks[: call.start] + self.chunks[self.stop :]
        width = max(math.prod(map(max, columns)), 1)
        self.rows_per_chunk = max(usual_chunk_bytes() // (width * _BYTES_PER_PARTIAL_ELEMENT), 1)
        self.numbering = Numbering(self.rule, grouping.ordered, width)
        dtypes = tuple(each.dtype for each in call.operands())
        self.tasks = TableTasks(
            call.merger(), dtypes, call.start, self.stop, grouping.ordered, self.gathered, self.rule
        )
        # Gathered members are not rows of the data, so their tables get one more axis.
        self.member_axis = self.data.ndim if self.gathered else call.start
        self.row_axes = sorted({*range(call.start, self.stop), self.member_axis})

    def tables(self) -> tuple[Lazy, list[tuple[int, int]] | None]:
        """The tables, and if it is known, the range of ids in each chunk along `member_axis`."""
        call = self.call
        data_axes = range(self.data.ndim)
        row_chunks = self.chunks[call.start : self.stop]
        if self.gathered:
            members, member_chunks = self._gathered_members()
        else:
            member_chunks = row_chunks[0]
            members = self.numbering.lazy_members(call.grouping.offsets, self.ids, row_chunks)
        reaches = self._reaches(member_chunks)
        has_lazy_ids = isinstance(self.ids, Outline) and not self.gathered
        rows = windows_of(chunked(self.ids, row_chunks)) if has_lazy_ids else windows(row_chunks)
        operands = [
            (rows, range(call.start, self.stop)),
            (members, self.row_axes),
            *[(chunked(each, self.chunks), data_axes) for each in (self.data, *call.others)],
        ]
        if call.weights is not None:
            weights = chunked(call.weights, [member_chunks, *self.chunks[1:]])
            operands.append((weights, [self.member_axis, *range(1, weights.ndim)]))
        axes = range(self.data.ndim + self.gathered)
        return blockwise(f"{self.name}-fold", self.tasks.fold, axes, *operands), reaches

    def result_chunk(self, tables: Lazy, low: int, high: int) -> Lazy:
        merged = da.reduction(
            tables,
            functools.partial(self.tasks.select, low, high),
            single_threaded(self.tasks.merge),
            axis=tuple(self.row_axes),
            dtype=object,
            name=f"{self.name}-merge",
            concatenate=False,
            meta=np.empty((0,) * (tables.ndim - len(self.row_axes)), object),
        )
        axes = list(range(merged.ndim))
        start = self.call.start
        return blockwise(
            self.name,
            functools.partial(self.tasks.finish, low, high),
            [*axes[:start], merged.ndim, *axes[start:]],
            (merged, axes),
            dtype=self.call.recipe.empty.dtype,
            new_axes={merged.ndim: high - low},
        )

    def _gathered_members(self) -> tuple[Lazy, tuple[int, ...]]:
        grouping = self.call.grouping
        ids = grouping.member_ids()
        row_chunks = self.chunks[self.call.start]
        lazy = [each for each in (grouping.indices, ids) if isinstance(each, Outline)]
        # Unless the caller has chosen, a chunk of data gets about a chunk's worth of members.
        (chunks,) = (
            lazy[0].source.chunks
            if lazy
            else da.core.normalize_chunks(self.rows_per_chunk * len(row_chunks), (grouping.size,))
        )
        bounds = np.array([0, *itertools.accumulate(row_chunks)])
        ids = chunked(ids, [chunks])
        routed = blockwise(
            "route",
            functools.partial(self.numbering.route, bounds),
            "m",
            (ids, "m"),
            (chunked(grouping.indices, [chunks]), "m"),
            (windows_of(ids), "m"),
        )
        # Through `blocks`, routing is not fused into every task that picks from it.
        operands = (routed.blocks[:], "m"), (windows([row_chunks]), "r")
        return blockwise("members", pick_route, "rm", *operands), chunks

    def _reaches(self, chunks: tuple[int, ...]) -> list[tuple[int, int]] | None:
        grouping = self.call.grouping
        if self.rule is not None or grouping.num_segments <= self.rows_per_chunk:
            return None
        ids = self.ids if grouping.offsets is None else None
        if ids is None:
            return [CPU.id_range([each]) for each in self.numbering.reached(grouping, chunks)]
        return [CPU.id_range([ids[start:stop].reshape(-1)]) for start, stop in spans(chunks)]


def _with_row_axis(array: Array) -> Array:
    return outline(array.source[None], "data") if isinstance(array, Outline) else array[None]
