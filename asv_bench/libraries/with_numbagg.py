"""numbagg's grouped reductions, and plain Numba loops for the memory limit."""

from __future__ import annotations

from functools import partial

import numba
import numbagg
import numpy as np

from ..inputs import Array
from .common import Idioms

VERSION = numbagg.__version__


def group_once(data: Array, ids: Array, segments: int, reduction: str) -> Idioms:
    if data.ndim == 1:  # it would pass over row-major data once for each column
        name = f"group_nan{reduction}"
        yield name, partial(getattr(numbagg, name), data, ids, num_labels=segments, ddof=0)


sorted_segments = unsorted_segments = group_once


@numba.njit(parallel=True, fastmath=True)
def _sum_streams(streams: Array) -> float:
    total = np.float32(0)
    for k in numba.prange(streams.shape[1]):
        total += streams[0, k] + streams[1, k] + streams[2, k] + streams[3, k]
    return total


def read_all(data: Array) -> Idioms:
    # A core's prefetcher keeps more loads in flight over several streams than over one.
    length = len(data) // 4 - 1000  # not a power of two, which would make the streams alias
    yield "Numba, four streams", partial(_sum_streams, data[: 4 * length].reshape(4, length))
