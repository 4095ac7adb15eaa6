"""Lazy results for Dask arrays.

A call is planned as any other is, on outlines of its Dask arrays, so it gets the same checks and
the same recipe. The class of the plan then says which graph to build.
"""

from __future__ import annotations

import inspect
from typing import Any, NoReturn

import dask.array as da

from fastseg._errors import InvalidArgumentError
from fastseg._inputs.arrays import Outline, argument_values, as_array, refuse_lazy
from fastseg._inputs.devices import is_on_gpu
from fastseg._plans.axis import AxisReduce
from fastseg._plans.cross_entropy import Dense, Sparse
from fastseg._plans.grouped import GroupedCall
from fastseg._plans.partition import Partition
from fastseg._plans.reduce import Reduce
from fastseg._registry import Operation

from . import _blockwise, _by_axis, _by_segment
from ._chunks import outline


def run(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, traits, function = operation.name, operation.traits, operation.function
    if traits.size_from and not traits.size:
        raise TypeError(
            f"{name} cannot be lazy, since the {traits.size_from} decide the size of its result: "
            f"pass what dask.compute({', '.join(operation.parameters)}) returns"
        )
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    if given.get("out") is not None:
        raise TypeError("a lazy result cannot be written to out: pass it to da.store instead")
    planned = {key: _stand_in(operation, key, value) for key, value in given.items()}
    if (
        isinstance(planned.get(traits.size_from or ""), Outline)
        and given.get(traits.size or "") is None
    ):
        raise InvalidArgumentError(
            f"{name} needs {traits.size} when {traits.size_from} is a Dask array, "
            "since the size of its result is not known without computing them"
        )

    call = operation.plan(**planned)
    if isinstance(call, Reduce):
        return _by_segment.reduce(call, name)
    if isinstance(call, AxisReduce):
        return _by_axis.reduce(call, function)
    if isinstance(call, Partition):
        return _blockwise.partition(call, function)
    if isinstance(call, Dense):
        return _blockwise.dense_cross_entropy(call, function)
    if isinstance(call, Sparse):
        return _blockwise.sparse_cross_entropy(call, function)
    assert isinstance(call, GroupedCall)
    return _blockwise.on_whole_axis(call, operation, given)


def vjp(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any], wrt: Any) -> NoReturn:
    raise TypeError(
        "vjp does not take Dask arrays: call .compute() on them first, "
        "or call vjp on each chunk through da.map_blocks"
    )


def _stand_in(operation: Operation, name: str, value: Any) -> Any:
    """What the plan sees of an argument."""
    if name in operation.arrays and isinstance(value, da.Array):
        # An array that need not line up with another may have chunks of unknown size.
        return outline(value, name, needs_shape=operation.is_method or len(operation.arrays) > 1)
    if is_on_gpu(value):
        raise TypeError(f"{name} is on a GPU, and Dask calls run on the CPU: call .get() on it")
    refuse_lazy(value, name)
    for each in argument_values((value,), {}):
        refuse_lazy([each], name)
    if name in operation.traits.ids and hasattr(value, "__array__"):
        # Ids are checked now and then used to lay out the graph, so they must not change between.
        return as_array(value).copy()
    return value
