"""What the libraries' modules have in common.

A module has a `VERSION`, and a function for each operation that its library can do. The function
does the untimed preparation (tensors, int64 ids, the offsets of sorted ids, a sparse matrix) and
yields (label, call) for each idiom worth timing. Grouping unsorted ids is timed.

A library with its own kind of array adds `load`, which makes one from a NumPy or CuPy array, and
`export`, if NumPy or CuPy cannot read its arrays directly. On a GPU it may add `wait` (see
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
    """Align a copy to a cache line, so that a framework can use NumPy's huge pages directly."""
    spare = np.empty(array.nbytes + 64, np.uint8)
    order = "F" if np.isfortran(array) else "C"
    copy = np.ndarray(array.shape, array.dtype, spare, -spare.ctypes.data % 64, order=order)
    copy[...] = array
    return copy


def offsets_of(sorted_ids: Array, segments: int, xp: Any = np) -> Array:
    bounds = xp.arange(segments + 1, dtype=sorted_ids.dtype)
    return xp.searchsorted(sorted_ids, bounds).astype(np.int32)


def per_row(vector: Array, data: Array) -> Array:
    """Shape one value per row to broadcast against `data`."""
    return vector if data.ndim == 1 else vector[:, None]


def narrowest_id_dtype(parts: int) -> str:
    """Name the narrowest dtype for part numbers: a radix sort takes one pass per byte."""
    return "uint8" if parts <= 2**8 else "int16" if parts <= 2**15 else "int32"
