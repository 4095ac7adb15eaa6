"""The graph of a sorted, unsorted, sparse or `Segments` reduction.

Each chunk of data folds into a table of the segments that it touches. Each chunk of the result then
merges its rows of those tables: of all of them for lazy ids, and else of just those that reach it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence

import dask.array as da
import numpy as np

from fastseg._backend.primitives import Array
from fastseg._errors import check_size
from fastseg._inputs.arrays import Outline
from fastseg._plans.reduce import Reduce

from ._checks import IdRule
from ._chunks import (
    Lazy,
    blockwise,
    chunked,
    chunks_of,
    outline,
    windows,
    windows_of,
)
from ._members import Numbering, pick_route
from ._tables import TableTasks
from ._trees import Cells, Trees, rows_per_chunk


def reduce(call: Reduce, name: str) -> Lazy:
    graph = _Graph(call, name)
    tables = graph.tables()
    known_chunks = 0 if graph.rule else tables.numblocks[graph.member_axis]
    cells = Cells(call.grouping.num_segments, graph.width, known_chunks)
    reached = None if graph.rule or cells.are_one() else graph.reached(tables, cells)
    chunk_bytes = math.prod(map(max, graph.chunks)) * call.data.itemsize
    trees = Trees(name, graph.tasks, tables, graph.row_axes, cells)
    return trees.result(reached, 0 if math.isnan(chunk_bytes) else chunk_bytes)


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
        self.width = max(math.prod(map(max, columns)), 1)
        self.numbering = Numbering(self.rule, grouping.ordered, self.width)
        dtypes = tuple(each.dtype for each in call.operands())
        self.tasks = TableTasks(
            call.merger(), dtypes, call.start, self.stop, grouping.ordered, self.gathered, self.rule
        )
        # Gathered members are not rows of the data, so their tables get one more axis.
        self.member_axis = self.data.ndim if self.gathered else call.start
        self.row_axes = sorted({*range(call.start, self.stop), self.member_axis})

    def tables(self) -> Lazy:
        call = self.call
        data_axes = range(self.data.ndim)
        row_chunks = self.chunks[call.start : self.stop]
        if self.gathered:
            members, member_chunks = self._gathered_members()
        else:
            member_chunks = row_chunks[0]
            members = self.numbering.lazy_members(call.grouping.offsets, self.ids, row_chunks)
        has_lazy_ids = isinstance(self.ids, Outline) and not self.gathered
        rows = windows_of(chunked(self.ids, row_chunks)) if has_lazy_ids else windows(row_chunks)
        operands = [
            (rows, range(call.start, self.stop)),
            (members, self.row_axes),
            *[(chunked(each, self.chunks), data_axes) for each in (self.data, *call.others)],
        ]
        if call.weights is not None:
            weights = self._weights(member_chunks)
            operands.append((weights, [self.member_axis, *range(1, weights.ndim)]))
        axes = range(self.data.ndim + self.gathered)
        return blockwise(f"{self.name}-fold", self.tasks.fold, axes, *operands)

    def reached(self, tables: Lazy, cells: Cells) -> Iterable[Sequence[int]]:
        """The cells that each table reaches, in the order of the blocks, for ids in memory."""
        grouping, lengths = self.call.grouping, tables.chunks[self.member_axis]
        if grouping.offsets is not None:
            each_ids: Iterable[Array] = self.numbering.reached(grouping, lengths)
        else:
            chunks = [lengths] if self.gathered else self.chunks[self.call.start : self.stop]
            ids: Array = self.ids
            each_ids = (ids[window] for window in da.core.slices_from_chunks(chunks))
        reached = [cells.reached_by(ids, grouping.ordered) for ids in each_ids]
        return reached * tables.numblocks[self.call.start] if self.gathered else reached

    def _weights(self, member_chunks: tuple[int, ...]) -> Lazy:
        """Trailing extents of 1 are dropped, and others become those of the data."""
        weights: Array = self.call.weights
        rank = max([1, *(axis + 1 for axis, extent in enumerate(weights.shape) if extent != 1)])
        chunks = [member_chunks, *self.chunks[1:rank]]
        own = [
            (1,) if extent == 1 else each
            for extent, each in zip(weights.shape, chunks, strict=False)
        ]
        lazy = chunked(weights, own + [(1,)] * (weights.ndim - rank))
        lazy = lazy[(..., *[0] * (weights.ndim - rank))]
        return da.broadcast_to(lazy, tuple(map(sum, chunks)), tuple(chunks))

    def _gathered_members(self) -> tuple[Lazy, tuple[int, ...]]:
        grouping = self.call.grouping
        ids = grouping.member_ids()
        row_chunks = self.chunks[self.call.start]
        lazy = [each for each in (grouping.indices, ids) if isinstance(each, Outline)]
        # Unless the caller has chosen, a chunk of data gets about a chunk's worth of members.
        (chunks,) = (
            lazy[0].source.chunks
            if lazy
            else da.core.normalize_chunks(
                rows_per_chunk(self.width) * len(row_chunks), (grouping.size,)
            )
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


def _with_row_axis(array: Array) -> Array:
    return outline(array.source[None], "data") if isinstance(array, Outline) else array[None]
