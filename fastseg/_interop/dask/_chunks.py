"""Between the arrays of a planned call, Dask arrays, and the chunks that tasks see."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import dask.array as da
import dask.config
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArraySliceDep
from dask.utils import parse_bytes

from fastseg._backend.cpu import kernels
from fastseg._backend.primitives import Array, DType, Fold
from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import Outline, as_array
from fastseg._inputs.dtypes import KINDS

Lazy: TypeAlias = Any
"""A Dask array. Between the steps of a graph, its blocks may be records in place of arrays."""

Window: TypeAlias = tuple[slice, ...]
"""Where a chunk lies in the whole array."""

_HELD_KINDS = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}


class _MeasuredWindow(tuple[slice, ...]):
    """A `Window` that was found by computing ids, since their chunks' sizes are unknown."""


def outline(array: Lazy, name: str) -> Outline:
    """An unknown extent is shown as 1."""
    if not isinstance(array._meta, np.ndarray | np.generic):
        raise TypeError(
            f"the chunks of {name} must be NumPy arrays, not {type(array._meta).__name__}: "
            "convert them with .map_blocks"
        )
    shape = [1 if math.isnan(extent) else extent for extent in array.shape]
    stand_in = np.broadcast_to(np.zeros((), as_array(array._meta).dtype), shape).view(Outline)
    stand_in.source = array
    return stand_in


def is_unknown(lengths: Sequence[float]) -> bool:
    """Whether some of an axis's chunks, or of a shape's extents, have no known size."""
    return math.isnan(sum(lengths))


def unknown_sizes(name: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{name} has chunks of unknown size: call .compute_chunk_sizes() on it first"
    )


def usual_chunk_bytes() -> int:
    return int(parse_bytes(dask.config.get("array.chunk-size")))


def spans(lengths: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Where each of an axis's chunks starts and stops."""
    return itertools.pairwise([0, *itertools.accumulate(lengths)])


def chunks_of(*arrays: Array, shape: Sequence[int]) -> list[Any]:
    """For each axis of `shape`, the chunks of the first lazy array that spans it; else one chunk.

    An array of lower rank covers the leading axes.
    """
    chunks = [(extent,) for extent in shape]
    for array in reversed(arrays):
        if isinstance(array, Outline):
            for axis, lengths in enumerate(array.source.chunks[: len(shape)]):
                if sum(lengths) == shape[axis] or is_unknown(lengths):
                    chunks[axis] = lengths
    return chunks


def chunked(array: Array, chunks: Sequence[Any]) -> Lazy:
    """An array of a planned call, in as many of `chunks` as it has axes."""
    chunks = tuple(chunks[: array.ndim])
    if not isinstance(array, Outline):
        return da.from_array(array, chunks)
    if is_unknown(array.source.shape):
        known = {axis: lengths for axis, lengths in enumerate(chunks) if not is_unknown(lengths)}
        return array.source.rechunk(known)
    if not array.size:
        # Dask leaves the chunks of an empty array as they are.
        return da.from_array(np.empty(array.shape, array.dtype), chunks)
    return array.source.rechunk(chunks)


def chunked_ids(ids: Array, chunks: Sequence[Any]) -> Lazy:
    """The same for ids. Those in memory are a private copy already, so they need no other."""
    if isinstance(ids, Outline):
        return chunked(ids, chunks)
    name = f"ids-{tokenize(ids, chunks)}"
    blocks = zip(np.ndindex(*map(len, chunks)), da.core.slices_from_chunks(chunks), strict=True)
    views = {(name, *index): ids[window] for index, window in blocks}
    return from_tasks(name, views, chunks, dtype=ids.dtype)


def windows(chunks: Sequence[Any]) -> Any:
    """An operand that gives each task its `Window`, with no task of its own."""
    return ArraySliceDep(tuple(chunks))


def windows_of(ids: Lazy) -> Any:
    """The same for an array's chunks. One of unknown size waits for those before it."""
    if not is_unknown(ids.shape):
        return windows(ids.chunks)
    axes = range(ids.ndim)
    shapes = blockwise("shapes", np.shape, axes, (ids, axes))
    name = f"windows-{tokenize(shapes)}"
    tasks = {}
    for index in np.ndindex(ids.numblocks):
        before = [(name, *replaced(index, at, n - 1)) if n else None for at, n in enumerate(index)]
        tasks[name, *index] = _window_after, before, (shapes.name, *index)
    return from_tasks(name, tasks, ids.chunks, shapes)


def _window_after(before: list[Window | None], shape: tuple[int, ...]) -> Window:
    starts = [window[axis].stop if window else 0 for axis, window in enumerate(before)]
    return _MeasuredWindow(slice(at, at + n) for at, n in zip(starts, shape, strict=True))


def replaced(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def fitting(chunk: Array, window: Window, name: str, first_axis: int = 0) -> Array:
    """A chunk that is as long as its window. Dask takes an array's `chunks` on trust."""
    chunk = as_array(chunk)
    declared = tuple(span.stop - span.start for span in window)
    found = chunk.shape[first_axis : first_axis + len(window)]
    if found != declared and isinstance(window, _MeasuredWindow):
        raise InvalidArgumentError(
            f"a chunk of {name} has {found} rows, but that of its ids has {declared}: arrays whose "
            "chunks differ in size need .compute_chunk_sizes() first"
        )
    if found != declared:
        raise InvalidArgumentError(
            f"a chunk of {name} has {found} rows, but its Dask array declares {declared}: "
            "pass the true chunks= to the map_blocks or from_delayed that made it"
        )
    return chunk


def as_declared(chunk: Array, declared: DType, fold: Fold | None = None) -> Array:
    """A chunk in the dtype that was planned for. Dask takes an array's `dtype` on trust."""
    if chunk.dtype == declared or fold in (Fold.ANY, Fold.ALL):
        return chunk
    if KINDS[chunk.dtype] not in _HELD_KINDS.get(KINDS[declared], KINDS[declared]):
        raise TypeError(
            f"a chunk has dtype {chunk.dtype}, but its Dask array declares {declared}: "
            "pass the true dtype= to the map_blocks or from_delayed that made it"
        )
    return chunk.astype(declared)


def blockwise(
    name: str,
    task: Callable[..., Any],
    axes: Sequence[Any],
    *operands: tuple[Any, Sequence[Any] | None],
    dtype: DType | type = object,
    **options: Any,
) -> Lazy:
    """`da.blockwise` over operands that are chunked alike, each paired with its axes."""
    return da.blockwise(
        single_threaded(task),
        tuple(axes),
        *(each for array, its in operands for each in (array, None if its is None else tuple(its))),
        token=name,
        meta=np.empty((0,) * len(axes), dtype),
        align_arrays=False,
        **options,
    )


def from_tasks(
    name: str, tasks: dict[Any, Any], chunks: Any, *sources: Lazy, dtype: DType | type = object
) -> Lazy:
    """The array whose blocks are the tasks called `name`, for a graph that is not blockwise."""
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=sources)
    return da.Array(graph, name, tuple(chunks), meta=np.empty((0,) * len(chunks), dtype))


def single_threaded(task: Callable[..., Any]) -> Callable[..., Any]:
    """Dask runs a task on each core already, so kernels within a task start no more threads."""
    return functools.partial(_run_alone, task)


def _run_alone(task: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with kernels.SingleThreaded(), np.errstate(all="ignore"):
        return task(*args, **kwargs)
