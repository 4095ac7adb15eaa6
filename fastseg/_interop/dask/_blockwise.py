"""The operations in which each chunk of the result comes from one chunk of each input."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.core import flatten
from dask.delayed import delayed

from fastseg._backend.primitives import Array
from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import Outline, refuse_lazy
from fastseg._inputs.explain import explain_labels, explain_partitions
from fastseg._plans.call import Layout
from fastseg._plans.cross_entropy import Dense, Sparse
from fastseg._plans.dot import Dot
from fastseg._plans.grouped import GroupedCall
from fastseg._plans.partition import Partition
from fastseg._registry import Operation

from ._checks import verdicts
from ._chunks import (
    Lazy,
    blockwise,
    chunked,
    chunks_of,
    is_unknown,
    outline,
    replaced,
    unknown_sizes,
)


def partition(call: Partition, function: Any) -> list[Lazy]:
    given, rank = call.given, call.given.ndim
    chunks = chunks_of(call.data, given, shape=call.data.shape)
    # Rows keep their order only if a chunk has consecutive ones.
    chunks = _unsplit(chunks, range(1, rank), call.data, "data")
    axes = list(range(call.data.ndim))
    explain = functools.partial(explain_partitions, parts=call.parts)
    ids, *verdict = _checked(given, call.ids, chunks, call.parts, None, explain)
    part_axes = [0 if rank else -1, *axes[rank:]]
    parts = blockwise(
        function.__name__,
        functools.partial(_partition_chunk, function, call.parts),
        axes,
        (chunked(call.data, chunks), axes),
        ids,
        *verdict,
    )
    blocks = len(chunks[0]) if rank else 1
    if isinstance(given, Outline):
        sizes = [(math.nan,) * blocks] * call.parts
    else:
        rows = call.ids.reshape(given.shape or 1)
        pieces = np.split(rows, list(itertools.accumulate(chunks[0]))[:-1] if rank else [])
        counts = [np.bincount(piece.ravel(), minlength=call.parts) for piece in pieces]
        sizes = list(map(tuple, np.transpose(counts).tolist()))
    return [
        blockwise(
            "part",
            functools.partial(_pick, number),
            part_axes,
            (parts, axes),
            dtype=call.data.dtype,
            **({"adjust_chunks": {0: size}} if rank else {"new_axes": {-1: size}}),
        )
        for number, size in enumerate(sizes)
    ]


def dense_cross_entropy(call: Dense, function: Any) -> Any:
    rank = len(call.shape)
    if call.logits.shape != call.labels.shape and is_unknown(_whole_shape(call.logits)):
        raise unknown_sizes("logits")
    arrays = [_with_rank(array, rank) for array in (call.logits, call.labels)]
    chunks = _unsplit(chunks_of(*arrays, shape=call.shape), [call.axis], call.logits, "logits")
    axes = range(rank)
    logits, labels = (_broadcast(array, call.shape, chunks) for array in arrays)
    options = {} if call.fused else {"axis": call.axis}
    task = functools.partial(_cross_entropy_chunk, function, options)
    losses = blockwise(function.__name__, task, axes, (logits, axes), (labels, axes))
    return _loss_and_backprop(losses, call, call.axis)


def sparse_cross_entropy(call: Sparse, function: Any) -> Any:
    shape = call.logits.shape
    axes = range(len(shape))
    chunks = _unsplit(
        chunks_of(call.logits, call.labels, shape=shape), axes[-1:], call.logits, "logits"
    )
    explain = functools.partial(explain_labels, classes=shape[-1], ignore_index=call.ignore_index)
    labels = _checked(call.labels, call.ids, chunks, shape[-1], call.ignore_index, explain)
    options = {"ignore_index": call.ignore_index, "label_smoothing": call.smoothing}
    task = functools.partial(_cross_entropy_chunk, function, options)
    losses = blockwise(function.__name__, task, axes, (chunked(call.logits, chunks), axes), *labels)
    return _loss_and_backprop(losses, call, axes[-1])


def on_whole_axis(call: GroupedCall, operation: Operation, arguments: dict[str, Any]) -> Any:
    """An operation that has no partial results: lazy over chunks of the other axes only.

    An output may have further axes: the plan's `leading` ones, and others just after the grouped.
    """
    name, keys, axis = operation.name, operation.traits.data, call.start
    data = dict(zip(keys, call.operands(), strict=True))
    bound = _bound_to_whole_axis(operation, arguments, data, axis)
    rank = call.data.ndim
    axes = range(rank)
    chunks = chunks_of(*data.values(), shape=call.data.shape)
    task = functools.partial(_call_with, keys)
    operands = [(bound, None), *[(chunked(array, chunks), axes) for array in data.values()]]

    def output(layout: Layout, task: Callable[..., Any], *operands: Any) -> Lazy:
        shape = layout.shape[len(call.leading) :]
        leading = dict(enumerate(call.leading, -len(call.leading)))
        further = dict(enumerate(shape[axis + 1 : axis + 1 + len(shape) - rank], rank))
        return blockwise(
            name,
            task,
            [*leading, *axes[: axis + 1], *further, *axes[axis + 1 :]],
            *operands,
            dtype=layout.dtype,
            adjust_chunks={axis: int(shape[axis])},
            new_axes=leading | further,
        )

    layouts = operation.layouts(arguments | data)
    if operation.traits.pack is None:
        return output(layouts[0], task, *operands)
    together = blockwise(name, task, axes, *operands), axes
    return operation.pack(
        [output(each, functools.partial(_item, n), together) for n, each in enumerate(layouts)]
    )


def dot(call: Dot, operation: Operation, arguments: dict[str, Any]) -> Lazy:
    """Lazy over chunks of the axes that hold neither the rows nor the products to sum."""
    data, axis = call.inputs(), call.start
    bound = _bound_to_whole_axis(operation, arguments, data, axis)
    axes = range(call.data.ndim)
    chunks = chunks_of(*data.values(), shape=call.data.shape)
    operands = [
        (chunked(each, [*replaced(chunks[:-1], axis, (each.shape[axis],)), each.shape[-1:]]), axes)
        for each in data.values()
    ]
    return blockwise(
        operation.name,
        functools.partial(_call_with, tuple(data)),
        axes[:-1],
        (bound, None),
        *operands,
        dtype=call.layout.dtype,
        adjust_chunks={axis: call.grouping.size},
        concatenate=True,
    )


def _bound_to_whole_axis(
    operation: Operation, arguments: dict[str, Any], data: dict[str, Array], axis: int
) -> Any:
    """The function with all but its data, which must have one chunk along `axis`."""
    name = operation.name
    others = {key: value for key, value in arguments.items() if key not in data}
    for key, value in others.items():
        refuse_lazy(value, f"{key} of {name}")
    for key, array in data.items():
        if isinstance(array, Outline) and array.source.numblocks[axis] > 1:
            hint = ', with "auto" for other axes to keep the chunks small' if array.ndim > 1 else ""
            raise InvalidArgumentError(
                f"{name} needs all of axis {axis} in one chunk: "
                f"pass {key}.rechunk({{{axis}: -1}}){hint}"
            )
    # One key holds the grouping, so that it is sent to a worker once.
    return delayed(functools.partial(operation.function, **others), pure=True, traverse=False)


def _unsplit(chunks: list[Any], axes: Sequence[int], like: Array, name: str) -> list[Any]:
    """Join the chunks along `axes`, and cut the other axes if that makes them too large."""
    if all(len(chunks[axis]) == 1 for axis in axes):
        return chunks
    shape = tuple(map(sum, chunks))
    if is_unknown([shape[axis] for axis in axes]):
        raise unknown_sizes(name)
    if is_unknown(shape):
        return [(shape[axis],) if axis in axes else old for axis, old in enumerate(chunks)]
    wanted = [-1 if axis in axes or not all(shape) else "auto" for axis in range(len(chunks))]
    joined = da.core.normalize_chunks(wanted, shape, dtype=like.dtype, previous_chunks=chunks)
    return [
        new if axis in axes or len(new) > len(old) else old
        for axis, (old, new) in enumerate(zip(chunks, joined, strict=True))
    ]


def _checked(
    given: Array,
    ids: Array,
    chunks: list[Any],
    limit: int,
    ignored: int | None,
    explain: Callable[..., None],
) -> list[tuple[Lazy, Sequence[int]]]:
    """Operands for ids in [0, limit): the ids and, if they can't be checked now, their verdicts."""
    axes = range(given.ndim)
    if not isinstance(given, Outline):
        explain(given)
        return [(chunked(ids.reshape(given.shape), chunks), axes)]
    lazy = chunked(given, chunks)
    return [(lazy, axes), (verdicts(lazy, limit, ignored, explain), axes[:1])]


def _whole_shape(array: Array) -> tuple[float, ...]:
    return tuple(array.source.shape if isinstance(array, Outline) else array.shape)


def _with_rank(array: Array, rank: int) -> Array:
    leading = (None,) * (rank - array.ndim)
    if isinstance(array, Outline):
        return outline(array.source[leading], "logits")
    return array[(*leading, ...)]


def _broadcast(array: Array, shape: tuple[int, ...], chunks: list[Any]) -> Lazy:
    if array.shape == shape:
        return chunked(array, chunks)
    own = [
        lengths if extent == whole else (1,)
        for extent, whole, lengths in zip(array.shape, shape, chunks, strict=True)
    ]
    return da.broadcast_to(chunked(array, own), shape, tuple(chunks))


def _loss_and_backprop(results: Lazy, call: Dense | Sparse, class_axis: int) -> Any:
    axes = range(results.ndim)
    batch = [axis for axis in axes if axis != class_axis]
    dtype = call.logits.dtype
    loss = blockwise("loss", functools.partial(_item, 0), batch, (results, axes), dtype=dtype)
    if not call.fused:
        return loss
    backprop = functools.partial(_item, 1)
    return loss, blockwise("backprop", backprop, axes, (results, axes), dtype=dtype)


def _partition_chunk(
    function: Any, parts: int, data: Array, ids: Array, verdict: None = None
) -> tuple[Array, ...]:
    return tuple(function(data, ids, parts))


def _cross_entropy_chunk(
    function: Any, options: dict[str, Any], logits: Array, labels: Array, verdict: None = None
) -> tuple[Array, ...]:
    result = function(labels=labels, logits=logits, **options)
    return result if isinstance(result, tuple) else (result,)


def _call_with(keys: Sequence[str], function: Callable[..., Any], *data: Array) -> Any:
    return function(**dict(zip(keys, data, strict=True)))


def _item(number: int, blocks: Any) -> Array:
    """One array of a task's result, which Dask wraps in a list for each axis that is gone."""
    (arrays,) = flatten([blocks])
    return arrays[number]


def _pick(number: int, blocks: Any) -> Array:
    # The parts of a chunk share one buffer, all of which a view would keep alive.
    return _item(number, blocks).copy()
