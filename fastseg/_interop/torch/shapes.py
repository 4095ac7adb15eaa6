"""The shapes and dtypes of results, for tracing. Arguments are checked when the graph runs."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from fastseg._inputs.arrays import as_axis, require_rows
from fastseg._inputs.tensors import TORCH_DTYPES, numpy_dtype
from fastseg._ops.axis import as_axes, axis_recipe
from fastseg._ops.unsorted import unsorted_recipe
from fastseg._plans import reductions as _reductions
from fastseg._segments.keywords import method_recipe

from .request import Operation

_PREFIXES = ("unsorted_segment_", "reduce_")


def empty_results(operation: Operation, arguments: dict[str, Any]) -> list[Tensor]:
    """Tensors like the outputs of a call whose arrays are all tensors."""
    name, data = operation.name, arguments[operation.data]
    if "self" in arguments:
        return [_of_method(name, data, arguments)]
    if name.startswith("reduce_"):
        return [_of_axis_reduction(name, data, arguments)]
    if "cross_entropy" in name:
        return _of_cross_entropy(name, data, arguments)
    if name == "dynamic_partition":
        row = data.shape[arguments["partitions"].ndim :]
        return [data.new_empty((_rows(None), *row)) for _ in range(arguments["num_partitions"])]
    if name == "dynamic_stitch":
        first = next(at for at, piece in enumerate(data) if isinstance(piece, Tensor))
        row = data[first].shape[arguments["indices"][first].ndim :]
        return [data[first].new_empty((_rows(None), *row))]
    rows = _rows(arguments.get("output_dim0", arguments.get("num_segments")))
    if name.startswith("unsorted_"):
        dtype = unsorted_recipe(_reduction(name), numpy_dtype(data)).empty.dtype
        row = data.shape[arguments["segment_ids"].ndim :]
        return [data.new_empty((rows, *row), dtype=TORCH_DTYPES[dtype])]
    return [data.new_empty((rows, *data.shape[1:]))]


def _rows(count: Any) -> Any:
    """A number of rows: as given, or a new symbol where it depends on a tensor's values."""
    if count is None or isinstance(count, Tensor):
        return torch.library.get_ctx().new_dynamic_size()
    return count


def _reduction(name: str) -> _reductions.Reduction:
    for prefix in _PREFIXES:
        name = name.removeprefix(prefix)
    reduction: _reductions.Reduction = getattr(_reductions, name.upper())
    return reduction


def _of_method(name: str, data: Tensor, arguments: dict[str, Any]) -> Tensor:
    require_rows(data)
    axis = as_axis(arguments.get("axis", 0), data.ndim)
    num_segments, members = arguments["self"].sizes
    dtype = numpy_dtype(data)
    shape = list(data.shape)
    if name == "broadcast":
        shape[axis] = _rows(members)
    elif name in ("softmax", "log_softmax", "cumsum"):
        shape[axis] = shape[axis] if members is None else members
        dtype = _reductions.widened_integers(dtype)
    else:
        shape[axis] = _rows(num_segments)
        weighted = arguments.get("weights") is not None
        dtype = method_recipe(_reduction(name), dtype, None, False, weighted, 0).empty.dtype
    return data.new_empty(shape, dtype=TORCH_DTYPES[dtype])


def _of_axis_reduction(name: str, data: Tensor, arguments: dict[str, Any]) -> Tensor:
    axes = as_axes(arguments.get("axis"), data.ndim)
    if arguments.get("keepdims"):
        shape = [1 if axis in axes else extent for axis, extent in enumerate(data.shape)]
    else:
        shape = [extent for axis, extent in enumerate(data.shape) if axis not in axes]
    dtype = axis_recipe(_reduction(name), numpy_dtype(data)).empty.dtype
    return data.new_empty(shape, dtype=TORCH_DTYPES[dtype])


def _of_cross_entropy(name: str, logits: Tensor, arguments: dict[str, Any]) -> list[Tensor]:
    shape = logits.shape
    if not name.startswith("sparse_"):
        shape = torch.broadcast_shapes(shape, arguments["labels"].shape)  # type: ignore[no-untyped-call]
    axis = as_axis(arguments.get("axis", -1), len(shape))
    loss = logits.new_empty((*shape[:axis], *shape[axis + 1 :]))
    return [loss, logits.new_empty(shape)] if name.endswith("_backprop") else [loss]
