"""Lazy results for Dask arrays.

A call is planned as any other is, on outlines of its Dask arrays, so it gets the same checks and
the same recipe. The planned `Call` then says which graph to build.
"""

from __future__ import annotations

import inspect
from typing import Any, NoReturn

import dask.array as da

from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import Outline, as_array, refuse_lazy
from fastseg._inputs.devices import is_on_gpu
from fastseg._interop import ARRAY_NAMES, DATA_NAMES, argument_values
from fastseg._ops.axis import AxisReduce
from fastseg._ops.cross_entropy import Dense, Sparse
from fastseg._ops.partition import Partition
from fastseg._plans.grouped import GroupedCall
from fastseg._plans.reduce import Reduce

from . import _blockwise, _by_axis, _by_segment
from ._chunks import outline

_ARRAYS = ARRAY_NAMES.union(DATA_NAMES)


def run(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = function.__name__
    if name == "dynamic_stitch":
        raise TypeError(
            "dynamic_stitch cannot be lazy, since the indices decide the size of its result: "
            "pass what dask.compute(indices, data) returns"
        )
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    if given.get("out") is not None:
        raise TypeError("a lazy result cannot be written to out: pass it to da.store instead")
    planned = {key: _stand_in(key, value) for key, value in given.items()}
    is_sized = "output_dim0" in given or given.get("num_segments") is not None
    if isinstance(planned.get("segment_ids"), Outline) and not is_sized:
        raise InvalidArgumentError(
            f"{name} needs num_segments when segment_ids is a Dask array, "
            "since the size of its result is not known without computing them"
        )

    call = function.__wrapped__(**planned)
    if isinstance(call, Reduce):
        return _by_segment.reduce(call, name)
    if isinstance(call, AxisReduce):
        return _by_axis.reduce(call, function)
    if isinstance(call, Partition):
        return _blockwise.partition(call)
    if isinstance(call, Dense):
        return _blockwise.dense_cross_entropy(call, function)
    if isinstance(call, Sparse):
        return _blockwise.sparse_cross_entropy(call, function)
    assert isinstance(call, GroupedCall)
    return _blockwise.on_whole_axis(call, function, given)


def vjp(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], wrt: Any) -> NoReturn:
    raise TypeError(
        "vjp does not take Dask arrays: call .compute() on them first, "
        "or call vjp on each chunk through da.map_blocks"
    )


def _stand_in(name: str, value: Any) -> Any:
    """What the plan sees of an argument."""
    if name in _ARRAYS and isinstance(value, da.Array):
        return outline(value, name, needs_shape=name != "input_tensor")
    if is_on_gpu(value):
        raise TypeError(f"{name} is on a GPU, and Dask calls run on the CPU: call .get() on it")
    refuse_lazy(value, name)
    for each in argument_values((value,), {}):
        refuse_lazy([each], name)
    if name in ARRAY_NAMES and name != "weights" and hasattr(value, "__array__"):
        # Ids are checked now and then used to lay out the graph, so they must not change between.
        array = as_array(value)
        return array.copy() if array.dtype.kind in "iub" else array
    return value
