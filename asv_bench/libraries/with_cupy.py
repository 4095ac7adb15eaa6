"""CuPy's idioms: NumPy's and SciPy's where they carry over, and its atomic `ufunc.at`."""

from __future__ import annotations

from functools import partial

import cupy
import cupyx.scipy.sparse

from ..inputs import Array
from . import with_numpy, with_scipy
from .common import Idioms, per_row

VERSION = cupy.__version__

partition = partial(with_numpy.partition, xp=cupy)
reduce_axes = with_numpy.reduce_axes
cross_entropy = partial(with_numpy.cross_entropy, xp=cupy)
sparse_segments = partial(with_scipy.sparse_segments, xp=cupy, sparse=cupyx.scipy.sparse)
weighted_gather = partial(with_scipy.weighted_gather, xp=cupy, sparse=cupyx.scipy.sparse)


def unsorted_segments(data: Array, ids: Array, segments: int, reduction: str) -> Idioms:
    ufunc, start = (cupy.maximum, -cupy.inf) if reduction == "max" else (cupy.add, 0)

    def call() -> Array:
        totals = cupy.full((segments, *data.shape[1:]), start, data.dtype)
        ufunc.at(totals, ids, data)
        if reduction == "mean":
            totals /= per_row(cupy.bincount(ids, minlength=segments), data)
        return totals

    yield "ufunc.at", call


def sorted_segments(data: Array, ids: Array, segments: int, reduction: str) -> Idioms:
    yield from unsorted_segments(data, ids, segments, reduction)
    yield from with_scipy.sorted_segments(data, ids, segments, reduction, cupy, cupyx.scipy.sparse)


def read_all(data: Array) -> Idioms:
    yield "sum", data.sum


def copy_all(data: Array) -> Idioms:
    target = cupy.empty_like(data)

    def call() -> Array:
        target.data.copy_from_device_async(data.data, data.nbytes)
        return target

    yield "device copy", call
