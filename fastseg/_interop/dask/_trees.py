"""Which tables merge with which, so that few large ones are held at once.

A chunk of the result is made in *bands* of segments. The tables that reach the same bands are a
*cohort*, and merge in a tree. Each band is finished from its few cohorts. By day of the year, say,
all the Januaries merge, and are rounded and freed, before a table of the whole year could exist.
"""

from __future__ import annotations

import functools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.base import tokenize

from fastseg._inputs.explain import HostIds

from ._chunks import Lazy, from_tasks, single_threaded, usual_chunk_bytes
from ._tables import TableTasks

# A typical partial result: a float64 total and an int64 count.
_BYTES_PER_PARTIAL_ELEMENT = 16

# With lazy ids each chunk of the result costs a task for each chunk of data, so there are few.
_MOST_RESULT_CHUNKS = 128

# Tables smaller than this are not worth more tasks.
_SMALL_BYTES = 2**20
_MOST_BANDS = 64
_MOST_BANDS_PER_TABLE = 3
_MOST_FAN_IN = 16


def rows_per_chunk(width: int) -> int:
    """How many rows of partial results make a chunk of the usual size."""
    return max(usual_chunk_bytes() // (width * _BYTES_PER_PARTIAL_ELEMENT), 1)


class Cells:
    """The segments, cut into result chunks of `step` rows, and those into cells of `unit` rows."""

    def __init__(self, segments: int, width: int, known_chunks: int) -> None:
        """`known_chunks` is the number of chunks of members, if their ids are in memory."""
        most = max(_MOST_RESULT_CHUNKS, known_chunks)
        self.segments = segments
        self.row_bytes = width * _BYTES_PER_PARTIAL_ELEMENT
        self.step = min(max(rows_per_chunk(width), -(-segments // most)), segments or 1)
        self.unit = max(-(-self.step // _MOST_BANDS), -(-_SMALL_BYTES // self.row_bytes))
        self.per_chunk = -(-self.step // self.unit)

    def are_one(self) -> bool:
        return self.segments <= min(self.step, self.unit)

    def reached_by(self, ids: HostIds, ordered: bool) -> Sequence[int]:
        """The rising cells that ids fall in. Of sorted ids, only the two ends are read."""
        if ordered and ids.size:
            return range(self._of(int(ids[0])), self._of(int(ids[-1])) + 1)
        cells = np.unique(self._of(ids.astype(np.int64, copy=False)))
        return list(cells[cells >= 0].tolist())

    def _of(self, ids: Any) -> Any:
        return ids // self.step * self.per_chunk + ids % self.step // self.unit


class _Reach(NamedTuple):
    """A table's cells within one chunk of the result."""

    block: tuple[int, ...]
    cells: Sequence[int]
    has_others: bool


class Trees:
    """The graph from `tables`, whose blocks along `row_axes` merge, to the result."""

    def __init__(
        self, name: str, tasks: TableTasks, tables: Lazy, row_axes: list[int], cells: Cells
    ) -> None:
        self.name = name
        self.token = tokenize(tables, cells.segments, cells.step, cells.unit)
        self.tasks = tasks
        self.tables = tables
        self.row_axes = row_axes
        self.cells = cells
        self.column_axes = [axis for axis in range(tables.ndim) if axis not in row_axes]
        self.graph: dict[Any, Any] = {}

    def result(self, reached: Iterable[Sequence[int]] | None, chunk_bytes: int) -> Lazy:
        """`reached` has each block's cells, if known. `chunk_bytes` is the size of a data chunk."""
        cells, axis, name = self.cells, self.tasks.start, f"{self.name}-{self.token}"
        columns = [self.tables.chunks[each] for each in self.column_axes]
        lows = range(0, cells.segments or 1, cells.step)
        lengths = tuple(min(cells.step, cells.segments - low) for low in lows)
        for number, reaches in enumerate(self._reaches(reached, len(lows))):
            low, high = lows[number], lows[number] + lengths[number]
            band, cohorts = self._cohorts(reaches)
            for column in np.ndindex(*map(len, columns)):
                sources = defaultdict(list)
                for bands, cohort in cohorts.items():
                    leaves = [self._leaf(each, column, low, high) for each in cohort]
                    root = self._tree(leaves, self._fan_in(len(cohort[0].cells), chunk_bytes))
                    for each in bands:
                        sources[each].append(root)
                shape = tuple(chunks[n] for chunks, n in zip(columns, column, strict=True))
                key = name, *column[:axis], number, *column[axis:]
                self.graph[key] = self._from_bands(low, high, band * cells.unit, shape, sources)
        chunks = (*columns[:axis], lengths, *columns[axis:])
        dtype = self.tasks.merger.recipe.empty.dtype
        return from_tasks(name, self.graph, chunks, self.tables, dtype=dtype)

    def _reaches(self, reached: Iterable[Sequence[int]] | None, chunks: int) -> list[list[_Reach]]:
        """For each chunk of the result, the tables that may reach it."""
        per_chunk = self.cells.per_chunk
        blocks = np.ndindex(*(self.tables.numblocks[axis] for axis in self.row_axes))
        if reached is None:
            return [[_Reach(block, range(per_chunk), chunks > 1) for block in blocks]] * chunks
        reaches: list[list[_Reach]] = [[] for _ in range(chunks)]
        for block, cells in zip(blocks, reached, strict=True):
            by_chunk = defaultdict(list)
            for cell in cells:
                by_chunk[cell // per_chunk].append(cell % per_chunk)
            for number, own in by_chunk.items():
                reaches[number].append(_Reach(block, own, len(by_chunk) > 1))
        return reaches

    def _cohorts(self, reaches: list[_Reach]) -> tuple[int, dict[frozenset[int], list[_Reach]]]:
        """The cells in a band, which is about a table's worth, and the tables by their bands."""
        whole = self.cells.per_chunk
        band = statistics.median_high([len(each.cells) for each in reaches] or [whole])
        cohorts = defaultdict(list)
        for each in reaches:
            cohorts[frozenset(cell // band for cell in each.cells)].append(each)
        pairs = sum(len(bands) * len(cohort) for bands, cohort in cohorts.items())
        if 2 * band > whole or pairs > _MOST_BANDS_PER_TABLE * len(reaches):
            return whole, {frozenset([0]): reaches} if reaches else {}
        return band, cohorts

    def _fan_in(self, cells: int, chunk_bytes: int) -> int:
        """Tables that wait to merge should take about as much memory as a chunk of data."""
        if self.tasks.ordered and not self.tasks.gathered:
            return _MOST_FAN_IN  # they share hardly a row, so merging frees nothing
        table_bytes = min(cells * self.cells.unit, self.cells.step) * self.cells.row_bytes
        return min(max(max(chunk_bytes, _SMALL_BYTES) // table_bytes, 2), _MOST_FAN_IN)

    def _leaf(self, reach: _Reach, column: tuple[int, ...], low: int, high: int) -> Any:
        places = sorted(zip(self.row_axes + self.column_axes, reach.block + column, strict=True))
        table = self.tables.name, *(place for _, place in places)
        if not reach.has_others:
            return table
        return self._add("select", functools.partial(self.tasks.select, low, high), table)

    def _tree(self, keys: list[Any], fan_in: int) -> Any:
        merge = single_threaded(self.tasks.merge)
        while len(keys) > 1:
            groups = [keys[first : first + fan_in] for first in range(0, len(keys), fan_in)]
            keys = [self._add("merge", merge, each) if each[1:] else each[0] for each in groups]
        return keys[0]

    def _from_bands(
        self, low: int, high: int, rows: int, shape: tuple[int, ...], sources: dict[int, list[Any]]
    ) -> Any:
        """The task for a chunk of the result, from the cohorts of each band of `rows` rows."""
        bands = []
        for number, first in enumerate(range(low, high, rows) or [low]):
            finish = functools.partial(self.tasks.finish, first, min(first + rows, high), shape)
            bands.append((single_threaded(finish), sources[number]))
        if len(bands) == 1:
            return bands[0]
        join = functools.partial(np.concatenate, axis=self.tasks.start)
        return join, [self._add("band", *band) for band in bands]

    def _add(self, step: str, *task: Any) -> Any:
        key = f"{self.name}-{step}-{self.token}", len(self.graph)
        self.graph[key] = task
        return key
