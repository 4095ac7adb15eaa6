"""Cutting an array that kernels cannot read where it lies, so that it is never copied whole."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from fastseg._backend.primitives import Array

Index: TypeAlias = tuple[slice, ...]

# A tile that is copied may hold this share of the input's memory, or this many bytes if more.
_COPIED_SHARE = 16
SMALL_BYTES = 256 * 1024


def can_merge(array: Array, start: int, stop: int) -> bool:
    """Whether a view can show the axes `start:stop` as one."""
    pairs = zip(array.shape[start:stop], array.strides[start:stop], strict=True)
    axes = [(extent, stride) for extent, stride in pairs if extent != 1]
    return all(
        outer_stride == extent * stride
        for (_, outer_stride), (extent, stride) in itertools.pairwise(axes)
    )


def is_packed(array: Array, start: int) -> bool:
    """Whether the axes from `start` on lie in one run of memory."""
    strides = [
        stride
        for extent, stride in zip(array.shape[start:], array.strides[start:], strict=True)
        if extent != 1
    ]
    return not strides or (strides[-1] == array.itemsize and can_merge(array, start, array.ndim))


def cut(
    arrays: Sequence[Array], axes: Sequence[int], is_readable: Callable[[Array], bool]
) -> Iterator[Index]:
    """Cut arrays of one shape along `axes`, in turn, until each tile is readable or small."""
    most_bytes = max(max(map(_stored_bytes, arrays)) // _COPIED_SHARE, SMALL_BYTES)

    def tiles_of(index: Index, axes: Sequence[int]) -> Iterator[Index]:
        tiles = [array[index] for array in arrays]
        size = tiles[0].nbytes
        if not axes or size <= most_bytes or all(map(is_readable, tiles)):
            yield index
            return
        axis, extent = axes[0], tiles[0].shape[axes[0]]
        step = max(most_bytes * extent // size, 1)
        for first in range(0, extent, step):
            span = slice(first, first + step)
            yield from tiles_of((*index[:axis], span, *index[axis + 1 :]), axes[1:])

    return tiles_of((slice(None),) * arrays[0].ndim, axes)


def tile_of(array: Array, index: Index) -> Array:
    """The part of an array that lines up with a tile's first axes. An extent of 1 broadcasts."""
    spans = zip(index, array.shape, strict=False)
    return array[tuple(slice(None) if extent == 1 else span for span, extent in spans)]


def _stored_bytes(array: Array) -> int:
    """The array's size without the repeats of a broadcast."""
    extents = (extent for extent, stride in zip(array.shape, array.strides, strict=True) if stride)
    return int(math.prod(extents) * array.itemsize)
