"""Splitting rows into parts, and putting them back together."""

from __future__ import annotations

from collections.abc import Sequence

from fastseg._backend.primitives import Array
from fastseg._dispatch import operation
from fastseg._plans import quick
from fastseg._plans.call import Call, Layout, with_rows
from fastseg._plans.partition import Partition, Stitch
from fastseg._registry import Arguments, Traits


def _parts(arguments: Arguments) -> list[Layout]:
    data, rank = arguments["data"], len(arguments["partitions"].shape)
    return [Layout(with_rows(data.shape, 0, rank, None), data.dtype)] * arguments["num_partitions"]


def _stitched(arguments: Arguments) -> list[Layout]:
    pairs = zip(arguments["indices"], arguments["data"], strict=False)
    # A bare [] says nothing of the dtype, nor of the shape of a row.
    ids, data = next(pair for pair in pairs if hasattr(pair[1], "dtype"))
    return [Layout(with_rows(data.shape, 0, len(ids.shape), None), data.dtype)]


_PARTITION = Traits(
    family="partition",
    kinds="biufc",
    outputs=_parts,
    ids=("partitions",),
    pack=list,
    quick=quick.partition,
    differentiable=("data",),
    linear_in=("data",),
)
_STITCH = Traits(
    family="stitch",
    kinds="biufc",
    outputs=_stitched,
    ids=("indices",),
    takes_lists=True,
    size_from="indices",
    differentiable=("data",),
    linear_in=("data",),
)


@operation(_PARTITION)
def dynamic_partition(data: Array, partitions: Array, num_partitions: int) -> Call[list[Array]]:
    """Split rows into parts, keeping their order within each.

    Parameters
    ----------
    data : array_like
        Of any fixed-size dtype, including strings, datetimes and records.
    partitions : array_like of int or bool
        Each row's part. It may have any rank, and its shape is a prefix of the data's.
    num_partitions : int
        The number of parts.

    Returns
    -------
    list of array
        The parts, which are slices of one new array. An empty one has shape ``(0, ...)``.

    Examples
    --------
    >>> fastseg.dynamic_partition([10, 20, 30, 40], [1, 0, 0, 1], 2)
    [array([20, 30]), array([10, 40])]
    """
    return Partition(data, partitions, num_partitions)


@operation(_STITCH)
def dynamic_stitch(indices: Sequence[Array], data: Sequence[Array]) -> Call[Array]:
    """Interleave the rows of several arrays: row ``indices[i][j]`` becomes ``data[i][j]``.

    Parameters
    ----------
    indices : list of array_like of int
        Where each row goes. Each may have any rank.
    data : list of array_like
        As many arrays, of one fixed-size dtype. Each shape starts with that of its indices.

    Returns
    -------
    array
        As many rows as the largest index + 1. The last write wins, and gaps are zero.

    Examples
    --------
    >>> fastseg.dynamic_stitch([[3], [1, 0]], [[8], [6, 5]])
    array([5, 6, 0, 8])
    """
    return Stitch(indices, data)
