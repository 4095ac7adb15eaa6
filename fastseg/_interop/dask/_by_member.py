"""The graphs of `broadcast` and `cumsum`, in which a chunk of members needs its segments' rows.

The grouping is in memory, so each chunk reads only the blocks that hold those rows: chunks of the
values, or the running totals of the latest earlier chunks that had its segments.
"""

from __future__ import annotations

import contextlib
import functools
import math
import numbers
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.utils import parse_bytes

from fastseg._backend.primitives import Array, DType
from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import cast
from fastseg._inputs.devices import CPU
from fastseg._inputs.dtypes import KINDS, blank, widest_dtype
from fastseg._inputs.explain import HostIds
from fastseg._plans.grouping import Grouping
from fastseg._plans.memberwise import Broadcast
from fastseg._plans.reduce import Reduce
from fastseg._plans.reductions import SUM
from fastseg._plans.scans import Cumsum
from fastseg._plans.times import TimeReduce

from ._chunks import (
    Lazy,
    Window,
    as_declared,
    blockwise,
    chunked,
    chunks_of,
    fitting,
    from_tasks,
    outline,
    replaced,
    spans,
    usual_chunk_bytes,
    windows,
)
from ._members import Members, Numbering, grouping_of, places_in, rows_at


class Rows(NamedTuple):
    """A row of `values` for each of the rising `segments`."""

    segments: HostIds
    values: Array


def broadcast(call: Broadcast, name: str, wanted: Any) -> Lazy:
    axis, values, grouping = call.start, call.data, call.grouping
    own = chunks_of(values, shape=values.shape)
    row_bytes = _width(own, axis) * values.itemsize
    lengths = _lengths("auto" if wanted is None else wanted, grouping.size, row_bytes)
    layout = _MemberChunks(grouping, axis, own, lengths)
    tasks = _BroadcastTasks(axis, grouping.ordered, call.fill)
    if values.shape[axis] * row_bytes <= usual_chunk_bytes():
        own[axis] = (values.shape[axis],)
    lazy = chunked(values, own)
    if len(own[axis]) == 1:
        task = functools.partial(tasks.spread_whole, grouping.num_segments)
        return layout.blockwise(name, task, lazy, dtype=values.dtype)

    bounds = list(spans(own[axis]))
    stops = np.array([stop for _, stop in bounds])
    homes = [np.unique(np.searchsorted(stops, each, side="right")) for each in layout.reached()]
    rows = f"{name}-rows-{tokenize(lazy, layout.members)}"
    graph = layout.collect(
        rows, homes, lazy.name, lambda n: functools.partial(tasks.pick, *bounds[n]), values.dtype
    )
    collected = from_tasks(rows, graph, layout.chunks, lazy, layout.members)
    return layout.blockwise(name, tasks.spread, collected, dtype=values.dtype)


def cumsum(call: Cumsum, name: str) -> Lazy:
    axis, grouping, data = call.start, call.grouping, call.data.source
    if grouping.indices is not None:
        by_row = Grouping(CPU, grouping.size, data.shape[axis], grouping.indices)
        gather = Broadcast(outline(data, "data"), by_row, axis, None, blank(call.data.dtype))
        data = broadcast(gather, "gather", "auto")
    layout = _MemberChunks(grouping, axis, data.chunks, data.chunks[axis])
    tasks = _CumsumTasks(axis, grouping.ordered, call.fill, call.data.dtype, call.skipna)
    totals = layout.blockwise(f"{name}-totals", tasks.totals, data)

    carries, running = (f"{name}-{step}-{tokenize(totals)}" for step in ("carries", "running"))
    homes = _latest_chunks(layout.reached(), grouping.num_segments)
    graph = layout.collect(carries, homes, running, lambda _: tasks.pick, tasks.wide_dtype())
    for index in np.ndindex(totals.numblocks):
        graph[running, *index] = _added, (totals.name, *index), (carries, *index)
    before = from_tasks(carries, graph, layout.chunks, totals, layout.members)
    return layout.blockwise(name, tasks.scan, data, before, dtype=call.fill.dtype)


class _MemberChunks:
    """The chunks of a result: `lengths` along `axis`, and else those of the array that it reads."""

    def __init__(
        self, grouping: Grouping, axis: int, chunks: Sequence[Any], lengths: tuple[int, ...]
    ) -> None:
        self.grouping = grouping
        self.axis = axis
        self.chunks = replaced(chunks, axis, lengths)
        self.numbering = Numbering(None, grouping.ordered, _width(chunks, axis))
        self.members = self.numbering.lazy_members(grouping.offsets, grouping.ids, [lengths])

    def reached(self) -> Iterator[HostIds]:
        return self.numbering.reached(self.grouping, self.chunks[self.axis])

    def blockwise(self, name: str, task: Callable[..., Any], *arrays: Lazy, **options: Any) -> Lazy:
        """Dask fuses this with a later `a - result`, so that the result's chunks don't pile up."""
        axis, axes, lengths = self.axis, range(len(self.chunks)), self.chunks[self.axis]
        operands = (windows([lengths]), [axis]), (self.members, [axis])
        return blockwise(
            name,
            task,
            axes,
            *operands,
            *((array, axes) for array in arrays),
            adjust_chunks={axis: lengths},
            **options,
        )

    def collect(
        self,
        name: str,
        homes: Iterable[HostIds],
        source: str,
        picker: Callable[[int], Callable[..., Rows]],
        dtype: DType,
    ) -> dict[Any, Any]:
        """Tasks that give each chunk a row per segment, from the blocks `homes` of `source`."""
        axis, tasks = self.axis, dict[Any, Any]()
        columns = replaced(self.chunks, axis, (0,))
        for number, its_homes in enumerate(homes):
            members = self.members.name, number
            for column in np.ndindex(*map(len, columns)):
                index = replaced(column, axis, number)
                picks = {
                    (f"pick-{name}", *index, home): (
                        picker(home),
                        (source, *replaced(column, axis, home)),
                        members,
                    )
                    for home in its_homes.tolist()
                }
                shape = [lengths[n] for lengths, n in zip(columns, column, strict=True)]
                join = functools.partial(_joined, axis, shape, dtype)
                # Picks of their own spare a task from holding many whole blocks at once.
                tasks |= picks if len(picks) > 1 else {}
                tasks[name, *index] = join, members, *(picks if len(picks) > 1 else picks.values())
        return tasks


@dataclass(frozen=True)
class _BroadcastTasks:
    axis: int
    ordered: bool
    fill: Array

    def pick(self, low: int, high: int, chunk: Array, members: Members) -> Rows:
        """The members' rows among the values `low:high`."""
        chunk = fitting(chunk, (slice(low, high),), "values", self.axis)
        segments = members.segments[slice(*np.searchsorted(members.segments, [low, high]))]
        rows = chunk[rows_at(self.axis, segments - low)]
        return Rows(segments, as_declared(rows, self.fill.dtype))

    def spread(self, window: Window, members: Members, rows: Array) -> Array:
        grouping = grouping_of(members, [window[0].stop - window[0].start], self.ordered)
        return Broadcast(rows, grouping, self.axis, None, self.fill).result()

    def spread_whole(self, segments: int, window: Window, members: Members, values: Array) -> Array:
        return self.spread(window, members, self.pick(0, segments, values, members).values)


@dataclass(frozen=True)
class _CumsumTasks:
    """Floats are widened first, so that a result is rounded once, as it is in memory."""

    axis: int
    ordered: bool
    fill: Array
    data_dtype: DType
    skipna: bool

    def wide_dtype(self) -> DType:
        return self.data_dtype if self.data_dtype.kind == "m" else widest_dtype(self.data_dtype)

    def totals(self, window: Window, members: Members, chunk: Array) -> Rows:
        data, grouping = self._widened(window, members, chunk)
        recipe = SUM.recipe(self.wide_dtype())._replace(skipna=self.skipna)
        plan = TimeReduce if data.dtype.kind == "m" else Reduce
        call = plan(SUM, recipe, data, grouping, self.axis, self.axis + 1)
        return Rows(members.segments, call.result())

    def pick(self, running: Rows, members: Members) -> Rows:
        shared = running.segments[np.isin(running.segments, members.segments, assume_unique=True)]
        return Rows(shared, running.values[rows_at(self.axis, places_in(running.segments, shared))])

    def scan(self, window: Window, members: Members, chunk: Array, carries: Array) -> Array:
        data, grouping = self._widened(window, members, chunk)
        zero = np.zeros(1, carries.dtype)
        call = Cumsum(data, grouping, self.axis, None, zero, skipna=self.skipna)
        sums = call.result()
        sums += Broadcast(carries, grouping, self.axis, None, zero).result()
        result = cast(sums, self.fill.dtype)
        call.fill_rows(result, self.axis, grouping.dropped(), self.fill)
        return result

    def _widened(self, window: Window, members: Members, chunk: Array) -> tuple[Array, Grouping]:
        data = as_declared(fitting(chunk, window, "data", self.axis), self.data_dtype)
        grouping = grouping_of(members, [data.shape[self.axis]], self.ordered)
        return cast(data, self.wide_dtype()) if KINDS[data.dtype] in "fc" else data, grouping


def _lengths(wanted: Any, members: int, row_bytes: int) -> tuple[int, ...]:
    """The chunks along the members, for a `chunks` argument."""
    if isinstance(wanted, tuple | list):
        is_valid = all(isinstance(each, numbers.Integral) and int(each) >= 0 for each in wanted)
        if is_valid and wanted and sum(wanted) == members:
            return tuple(map(int, wanted))
    elif isinstance(wanted, str):
        with contextlib.suppress(ValueError):
            size = usual_chunk_bytes() if wanted == "auto" else parse_bytes(wanted)
            return _lengths(max(size // max(row_bytes, 1), 1), members, row_bytes)
    elif isinstance(wanted, numbers.Integral) and (int(wanted) > 0 or wanted == -1):
        return tuple(da.core.normalize_chunks(int(wanted), (members,))[0])
    raise InvalidArgumentError(
        f"chunks must be a positive length, -1, lengths that add up to the {members} members, "
        f'"auto" or a size such as "64MB", but is {reprlib.repr(wanted)}'
    )


def _width(chunks: Sequence[Any], axis: int) -> int:
    """The most elements in a row of a chunk, and at least 1."""
    return max(int(math.prod(map(max, replaced(chunks, axis, (1,))))), 1)


def _latest_chunks(reached: Iterable[HostIds], num_segments: int) -> Iterator[HostIds]:
    """For each chunk, the earlier ones that were the last to have one of its segments."""
    latest = np.full(num_segments, -1, np.int32)
    for number, segments in enumerate(reached):
        earlier = np.unique(latest[segments])
        yield earlier[earlier >= 0]
        latest[segments] = number


def _joined(axis: int, shape: list[int], dtype: DType, members: Members, *parts: Rows) -> Array:
    """A row for each of the members' segments: from the last part that has one, and else 0."""
    segments = members.segments
    if parts and len(parts[-1].segments) == len(segments):
        return parts[-1].values
    rows = np.zeros(replaced(shape, axis, len(segments)), dtype)
    for part in parts:
        rows[rows_at(axis, places_in(segments, part.segments))] = part.values
    return rows


@np.errstate(all="ignore")
def _added(totals: Rows, carries: Array) -> Rows:
    return Rows(totals.segments, carries + totals.values)
