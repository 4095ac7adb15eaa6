"""What the libraries' modules have in common.

A module has a `VERSION`, and a function for each operation that its library can do. The function
prepares what does not count (tensors, int64 ids, the offsets of sorted ids, a sparse matrix) and
yields (label, call) for each idiom worth timing. Grouping unsorted ids does count.

A library with its own kind of array adds `load`, which makes one from a NumPy or CuPy array, and
`export`, where one is not fit for NumPy or CuPy as it is. On a GPU it may add `wait` (see
`Gpu`) and `release`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from ..devices import Call
from ..inputs import Array

Idioms: TypeAlias = Iterator[tuple[str, Call]]


def aligned_copy(array: Array) -> Array:
    """Copy to a cache line's boundary, where a framework adopts NumPy's huge pages as they are."""
    spare = np.empty(array.nbytes + 64, np.uint8)
    order = "F" if np.isfortran(array) else "C"
    copy = np.ndarray(array.shape, array.dtype, spare, -spare.ctypes.data % 64, order=order)
    copy[...] = array
    return copy


def offsets_of(sorted_ids: Array, segments: int, xp: Any = np) -> Array:
    bounds = xp.arange(segments + 1, dtype=sorted_ids.dtype)
    return xp.searchsorted(sorted_ids, bounds).astype(np.int32)


def per_row(vector: Array, data: Array) -> Array:
    """Shape one value a row to broadcast against `data`."""
    return vector if data.ndim == 1 else vector[:, None]


def narrowest_id_dtype(parts: int) -> str:
    """Name the narrowest dtype for part numbers: a radix sort takes a pass for each byte."""
    return "uint8" if parts <= 2**8 else "int16" if parts <= 2**15 else "int32"
