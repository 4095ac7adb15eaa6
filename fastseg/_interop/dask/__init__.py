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
from fastseg._inputs.columns import read_column
from fastseg._inputs.devices import is_on_gpu
from fastseg._plans.axis import AxisReduce
from fastseg._plans.cross_entropy import Dense, Sparse
from fastseg._plans.dot import Dot
from fastseg._plans.grouped import GroupedCall
from fastseg._plans.memberwise import Broadcast
from fastseg._plans.partition import Partition
from fastseg._plans.reduce import Reduce
from fastseg._plans.repeated_weights import RepeatedWeights
from fastseg._plans.scans import Cumsum
from fastseg._registry import Operation

from . import _blockwise, _by_axis, _by_member, _by_segment
from ._chunks import is_unknown, outline, unknown_sizes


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
    _check_unknown_sizes(operation, planned)

    call = operation.plan(**planned)
    if isinstance(call, RepeatedWeights):
        return _by_segment.reduce(call.whole, name)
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
    if isinstance(call, Dot):
        return _blockwise.dot(call, operation, given)
    assert isinstance(call, GroupedCall)
    chunks = given.get("chunks")
    is_split = isinstance(call.data, Outline) and call.data.source.numblocks[call.start] > 1
    if isinstance(call, Broadcast) and (is_split or chunks is not None):
        return _by_member.broadcast(call, name, chunks)
    if isinstance(call, Cumsum) and is_split:
        return _by_member.cumsum(call, name)
    return _blockwise.on_whole_axis(call, operation, given)


def vjp(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any], wrt: Any) -> NoReturn:
    raise TypeError(
        "vjp does not take Dask arrays: call .compute() on them first, "
        "or call vjp on each chunk through da.map_blocks"
    )


def _stand_in(operation: Operation, name: str, value: Any) -> Any:
    """What the plan sees of an argument."""
    if name in operation.arrays and isinstance(value, da.Array):
        return outline(value, name)
    if is_on_gpu(value):
        raise TypeError(f"{name} is on a GPU, and Dask calls run on the CPU: call .get() on it")
    refuse_lazy(value, name)
    for each in argument_values((value,), {}):
        refuse_lazy([each], name)
    if name in operation.traits.ids and hasattr(value, "__array__"):
        column = read_column(value)
        if column is not None and column.decoded()[1] is not None:
            return value  # the plan knows what a null means, and makes new ids for it
        # Ids are checked now and then used to lay out the graph, so they must not change between.
        return as_array(value).copy()
    return value


def _check_unknown_sizes(operation: Operation, planned: dict[str, Any]) -> None:
    """Sizes may be unknown along the members, if every array of members has as many such chunks."""
    unknown = {
        name: {at: len(each) for at, each in enumerate(value.source.chunks) if is_unknown(each)}
        for name, value in planned.items()
        if isinstance(value, Outline) and is_unknown(value.source.shape)
    }
    gathers = len(operation.traits.ids) > 1
    of_members = operation.traits.ids if gathers else operation.arrays
    for name, counts in unknown.items():
        lines_up = name in of_members and all(unknown.get(key) == counts for key in of_members)
        if operation.is_method or not lines_up:
            raise unknown_sizes(name)
